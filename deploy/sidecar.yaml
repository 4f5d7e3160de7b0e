# An application with collector beside it, which sees this pod's processes and no others.
# First: kubectl create secret generic collector-token --from-literal=token="$(openssl rand -hex 32)"
apiVersion: apps/v1
kind: Deployment
metadata:
  name: example
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: example
  template:
    metadata:
      labels:
        app.kubernetes.io/name: example
    spec:
      # collector samples the processes of its own PID namespace.
      shareProcessNamespace: true
      containers:
        - name: app
          image: registry.example/app:1.0
        - name: collector
          image: registry.example/collector:0.1.0
          args: [serve]
          env:
            - {name: COLLECTOR_LISTEN, value: ":7470"}
            - {name: COLLECTOR_TOKEN_FILE, value: /etc/collector/token}
            # To push, give either of these a URL. The other three then name the workload.
            - {name: COLLECTOR_PUSH_OTLP, value: ""}
            - {name: COLLECTOR_PUSH_PYROSCOPE, value: ""}
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - {name: COLLECTOR_PUSH_LABEL, value: "service_name=example,pod=$(POD),namespace=$(NAMESPACE)"}
            # Backends expect CPU time. Without this, a node with a PMU pushes cycles.
            - {name: COLLECTOR_EVENT, value: cpu-clock}
          ports:
            - {name: collector, containerPort: 7470}
          # No readiness probe: a profiler in trouble must not take the application out of service.
          livenessProbe:
            httpGet: {path: /healthz, port: collector}
            initialDelaySeconds: 10
            timeoutSeconds: 5
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            # Kubernetes gives added capabilities to root alone.
            runAsUser: 0
            runAsNonRoot: false
            privileged: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, SYSLOG]
          volumeMounts:
            - {name: collector-token, mountPath: /etc/collector, readOnly: true}
      volumes:
        - name: collector-token
          secret: {secretName: collector-token}
