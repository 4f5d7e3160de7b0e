# Adds collector to a running pod:
#   kubectl debug POD --target=CONTAINER --image=registry.example/collector:0.1.0 \
#       --profile=general --custom=deploy/debug.yaml
securityContext:
  runAsUser: 0
  runAsNonRoot: false
  privileged: false
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
    add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, SYSLOG]
