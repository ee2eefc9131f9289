# A cluster of three nodes. docs/cluster.md explains how to use this file.
# The script `validate` checks it against a real API server.
apiVersion: v1
kind: ConfigMap
metadata:
  name: millrace
data:
  cluster.yaml: |
    name: billing
    etcd:
      endpoints: [http://etcd:2379]
    store:
      directory: /srv/millrace/store
  app.yaml: |
    name: calls
    sources:
      switches:
        files: { directory: /srv/millrace/in }
        schema: [caller: text, called: text, started_at: timestamp not null, seconds: int]
    context:
      steps:
        - name: once
          dedup: { key: [caller, called, started_at], time: started_at, keep: 15d }
    sinks:
      calls: {}
    output:
      directory: /srv/millrace/out
    cluster:
      shards: 6
---
# Input, output and the store. Every node must see the same files.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: millrace-shared
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 100Gi
---
# The console and the admin API. Any node answers for the whole cluster.
apiVersion: v1
kind: Service
metadata:
  name: millrace
  labels:
    app.kubernetes.io/name: millrace
spec:
  selector:
    app.kubernetes.io/name: millrace
  ports:
    - { name: admin, port: 7420, targetPort: admin }
---
# Gives each node its own address, so that Prometheus can scrape every node.
apiVersion: v1
kind: Service
metadata:
  name: millrace-nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: millrace
  ports:
    - { name: admin, port: 7420, targetPort: admin }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: millrace
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: millrace
---
# A StatefulSet gives the pods stable names, which serve as node names. The pods need no persistent disk of their own.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: millrace
spec:
  replicas: 3
  serviceName: millrace-nodes
  podManagementPolicy: Parallel
  # In a rolling update, gives a new node time to take its shards before the next node stops.
  minReadySeconds: 30
  selector:
    matchLabels:
      app.kubernetes.io/name: millrace
  template:
    metadata:
      labels:
        app.kubernetes.io/name: millrace
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # A kill after this time is safe too: the shards then move when the lease has run out.
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 7420
        runAsGroup: 7420
        fsGroup: 7420
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: millrace
      containers:
        - name: millrace
          image: millrace:0.1.0
          args:
            - run
            - /etc/millrace/app.yaml
            - --cluster=/etc/millrace/cluster.yaml
            - --node=$(POD_NAME)
            - --state=/var/lib/millrace
            # With IPv6, write [::] and [$(POD_IP)].
            - --listen=0.0.0.0:7420
            - --advertise=http://$(POD_IP):7420
            - --log-format=json
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: POD_IP
              valueFrom: { fieldRef: { fieldPath: status.podIP } }
          envFrom:
            - secretRef: { name: millrace }
          ports:
            - { name: admin, containerPort: 7420 }
          # The probes do not use /readyz: it fails while an app waits for lookups, which are loaded through this port.
          startupProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: { cpu: "2", memory: 6Gi, ephemeral-storage: 20Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: files, mountPath: /etc/millrace, readOnly: true }
            - { name: shared, mountPath: /srv/millrace }
            - { name: cache, mountPath: /var/lib/millrace }
      volumes:
        - name: files
          configMap: { name: millrace }
        - name: shared
          persistentVolumeClaim: { claimName: millrace-shared }
        - name: cache
          emptyDir: {}
