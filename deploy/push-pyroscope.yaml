# Makes the DaemonSet push to Pyroscope:
#   kubectl -n collector create secret generic pyroscope-token --from-file=token
#   kubectl -n collector patch daemonset collector --patch-file push-pyroscope.yaml
# For a Pyroscope that needs no token, leave out its variable and its volume.
spec:
  template:
    spec:
      containers:
        - name: collector
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: COLLECTOR_PUSH_PYROSCOPE, value: "https://pyroscope.example"}
            - {name: COLLECTOR_PUSH_TOKEN_FILE, value: /etc/pyroscope/token}
            - {name: COLLECTOR_PUSH_LABEL, value: "hostname=$(NODE_NAME)"}
            # Backends expect CPU time. Without this, a node with a PMU pushes cycles.
            - {name: COLLECTOR_EVENT, value: cpu-clock}
          volumeMounts:
            - {name: pyroscope-token, mountPath: /etc/pyroscope, readOnly: true}
      volumes:
        - name: pyroscope-token
          secret: {secretName: pyroscope-token}
