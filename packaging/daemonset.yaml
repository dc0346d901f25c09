# Runs the profiler on each node. Push the image of `cargo xtask dist` to your registry, and name it below.
#
#   kubectl apply -f daemonset.yaml
#   kubectl -n profiler exec POD -- profctl top --by pod
apiVersion: v1
kind: Namespace
metadata:
  name: profiler
  labels:
    # The stricter levels forbid the host's PID namespace and its folders.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: profiler
  namespace: profiler
data:
  # It takes the keys of config.toml. A change needs `kubectl rollout restart`.
  config.toml: |
    # [[push]]
    # backend = "pyroscope"
    # url = "http://pyroscope.monitoring:4040"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: profiler
  namespace: profiler
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: profiler
  template:
    metadata:
      labels:
        app.kubernetes.io/name: profiler
    spec:
      # The daemon samples its own PID namespace.
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: profiler
          image: localhost/profiler:0.2.0
          env:
            - name: PROFILER_HOST_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: TMPDIR
              value: /run/profiler
          resources:
            requests:
              cpu: 20m
              memory: 128Mi
            limits:
              memory: 1Gi
          securityContext:
            # profiler.service says what each is for.
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, SYS_ADMIN, SYS_PTRACE, DAC_READ_SEARCH, SYSLOG, SETUID, SETGID, KILL]
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            # The default profiles forbid reading the processes of others.
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
          volumeMounts:
            - { name: config, mountPath: /etc/profiler, readOnly: true }
            - { name: run, mountPath: /run/profiler }
            - { name: history, mountPath: /var/lib/profiler }
            # The names of pods and containers are those of the files here, which are never opened.
            - { name: pods, mountPath: /var/log/pods, readOnly: true }
            - { name: containers, mountPath: /var/log/containers, readOnly: true }
      volumes:
        - { name: config, configMap: { name: profiler } }
        - { name: run, emptyDir: { sizeLimit: 16Mi } }
        - { name: history, hostPath: { path: /var/lib/profiler, type: DirectoryOrCreate } }
        - { name: pods, hostPath: { path: /var/log/pods, type: Directory } }
        - { name: containers, hostPath: { path: /var/log/containers, type: Directory } }
