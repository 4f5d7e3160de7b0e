/* SPDX-License-Identifier: GPL-2.0 */
#ifndef SYSFS_H
#define SYSFS_H

extern unsigned int max_precise;
extern const struct attribute_group *sysfs_groups[];

#endif
