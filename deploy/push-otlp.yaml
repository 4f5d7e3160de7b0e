# Makes the DaemonSet push to an OpenTelemetry Collector:
#   kubectl -n collector patch daemonset collector --patch-file push-otlp.yaml
spec:
  template:
    spec:
      containers:
        - name: collector
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: COLLECTOR_PUSH_OTLP, value: "http://otel-collector.observability:4317"}
            - {name: OTEL_EXPORTER_OTLP_PROTOCOL, value: grpc}
            - {name: OTEL_RESOURCE_ATTRIBUTES, value: "host.name=$(NODE_NAME)"}
            # Backends expect CPU time. Without this, a node with a PMU pushes cycles.
            - {name: COLLECTOR_EVENT, value: cpu-clock}
