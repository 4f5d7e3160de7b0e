# One collector on each node, which labels samples by namespace, pod and container.
# Its pods start once the token exists:
#   kubectl -n collector create secret generic collector-token --from-literal=token="$(openssl rand -hex 32)"
apiVersion: v1
kind: Namespace
metadata:
  name: collector
  labels:
    # The lower levels forbid hostPID, hostPath and these capabilities.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: collector
  namespace: collector
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: collector
  template:
    metadata:
      labels:
        app.kubernetes.io/name: collector
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
        kubernetes.io/arch: amd64
      tolerations:
        - operator: Exists
      containers:
        - name: collector
          image: registry.example/collector:0.1.0
          args: [serve]
          env:
            - {name: COLLECTOR_LISTEN, value: ":7470"}
            - {name: COLLECTOR_TOKEN_FILE, value: /etc/collector/token}
          ports:
            - {name: collector, containerPort: 7470}
          livenessProbe:
            httpGet: {path: /healthz, port: collector}
            initialDelaySeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: collector}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 20m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            # Kubernetes gives added capabilities to root alone.
            runAsUser: 0
            privileged: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            # The default profile hides the files of processes that run under any other.
            appArmorProfile: {type: Unconfined}
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, SYSLOG]
          volumeMounts:
            - {name: token, mountPath: /etc/collector, readOnly: true}
            # Only the names of their entries are read.
            - {name: container-logs, mountPath: /var/log/containers, readOnly: true}
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
      volumes:
        - name: token
          secret: {secretName: collector-token}
        - name: container-logs
          hostPath: {path: /var/log/containers, type: Directory}
        - name: pod-logs
          hostPath: {path: /var/log/pods, type: Directory}
