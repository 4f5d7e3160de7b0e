// SPDX-License-Identifier: GPL-2.0
/* What the PMU shows under /sys/bus/event_source/devices/cpu. */
#include <linux/device.h>
#include <linux/perf_event.h>

#include "sysfs.h"

PMU_FORMAT_ATTR(event, "config:0-7");
PMU_FORMAT_ATTR(umask, "config:8-15");
PMU_FORMAT_ATTR(ldlat, "config1:0-15");
PMU_EVENT_ATTR_STRING(cpu-cycles, event_cycles, "event=0x3c");
PMU_EVENT_ATTR_STRING(mem-loads, event_mem_loads, "event=0xcd,umask=0x1,ldlat=3");
PMU_EVENT_ATTR_STRING(mem-loads-aux, event_mem_loads_aux, "event=0x03,umask=0x82");

static ssize_t max_precise_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%u\n", READ_ONCE(max_precise));
}
static DEVICE_ATTR_RO(max_precise);

const struct attribute_group *sysfs_groups[] = {
	&(const struct attribute_group){
		.name = "format",
		.attrs = (struct attribute *[]){
			&format_attr_event.attr, &format_attr_umask.attr,
			&format_attr_ldlat.attr, NULL },
	},
	&(const struct attribute_group){
		.name = "events",
		.attrs = (struct attribute *[]){
			&event_cycles.attr.attr, &event_mem_loads.attr.attr,
			&event_mem_loads_aux.attr.attr, NULL },
	},
	&(const struct attribute_group){
		.name = "caps",
		.attrs = (struct attribute *[]){ &dev_attr_max_precise.attr, NULL },
	},
	NULL,
};
