# kustomization.yaml adds its labels to the Pods and to every selector.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trimtab
spec:
  replicas: 2
  # An old replica leaves only when a new one serves webhooks, and every node has learnt of it.
  minReadySeconds: 10
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    spec:
      serviceAccountName: trimtab
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      # 10 s of preStop, 30 s for runs and 10 s for connections, with time to spare.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: trimtab}
          matchLabelKeys: [pod-template-hash]
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: trimtab}
          matchLabelKeys: [pod-template-hash]
      containers:
        - name: engine
          image: trimtab
          args:
            - run
            # Set even without shards: a new selector means a new Lease, and two leaders during the rollout.
            - --watch-label-selector=!sharding.fluxcd.io/key
            - --webhook-service=trimtab-webhook
            - --enable-leader-election
            - --cache-dir=/var/cache/trimtab
            - --webhook-addr=:9443
            - --metrics-addr=:8080
            - --health-addr=:9440
            # Plain HTTP, so only a port-forward may reach it.
            - --debug-addr=127.0.0.1:9441
          env:
            - name: RUNTIME_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - {name: webhook, containerPort: 9443}
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 9440}
          # It fails until the certificate and the modules with webhooks are loaded.
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Webhook requests keep coming until every node has dropped this Pod from the Service.
          lifecycle:
            preStop:
              sleep: {seconds: 10}
          # The limit is 2,432 MiB for guests, 2 GiB for each of two compilers, and 640 MiB for the
          # rest. A CPU limit would delay webhooks and the Lease's renewal.
          resources:
            requests: {cpu: 250m, memory: 1Gi, ephemeral-storage: 1Gi}
            limits: {memory: 7Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: cache, mountPath: /var/cache/trimtab}
      volumes:
        # The engine trims each of its two folders to 2 GiB.
        - name: cache
          emptyDir: {sizeLimit: 5Gi}
