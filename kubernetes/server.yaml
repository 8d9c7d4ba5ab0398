# elasticbuf's own server, in a pod whose memory follows its load. See docs/kubernetes.md.
#
# It needs a Secret named server with the keys password and scale-password, and an image that has
# elasticbuf on its PATH.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: server
# Only the sidecar gets a token, so that a database superuser cannot read it.
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: server-scale
rules:
  - { apiGroups: [""], resources: [pods], resourceNames: [server-0], verbs: [get] }
  - { apiGroups: [""], resources: [pods/resize], resourceNames: [server-0], verbs: [patch] }
  - { apiGroups: [""], resources: [events], verbs: [create] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: server-scale
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: server-scale }
subjects:
  - { kind: ServiceAccount, name: server }
---
apiVersion: v1
kind: Service
metadata:
  name: server
spec:
  clusterIP: None
  # A pod is not ready while its sidecar is down, and that must not cut clients off.
  publishNotReadyAddresses: true
  selector: { app: server }
  ports:
    - { name: sql, port: 5544 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: server
spec:
  serviceName: server
  selector:
    matchLabels: { app: server }
  template:
    metadata:
      labels: { app: server }
    spec:
      serviceAccountName: server
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: db
          image: elasticbuf:0.3.0
          command: [elasticbuf, serve, -D, /data/db, -p, $(PGPORT)]
          args: [
              -c, "listen_addresses=*",
              -c, autosize=on,
              -c, autosize_shrink_delay=5min,
              -c, memory_limit_file=/etc/podinfo/memory_limit,
              -c, smart_shutdown_timeout=5s,
            ]
          env:
            - { name: PGPORT, value: "5544" }
            - name: ELASTICBUF_PASSWORD
              valueFrom:
                secretKeyRef: { name: server, key: password }
          ports:
            - { name: sql, containerPort: 5544 }
          resources:
            requests: { cpu: "2", memory: 2Gi }
            limits: { cpu: "2", memory: 2Gi }
          resizePolicy:
            - { resourceName: memory, restartPolicy: NotRequired }
          # Recovery may take an hour.
          startupProbe:
            exec: { command: [elasticbuf, status] }
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 360
          readinessProbe:
            tcpSocket: { port: sql }
          livenessProbe:
            tcpSocket: { port: sql }
            failureThreshold: 6
          volumeMounts:
            - { name: data, mountPath: /data }
            # Not with subPath, which is never updated.
            - { name: podinfo, mountPath: /etc/podinfo }
        - name: scale
          image: elasticbuf:0.3.0
          command: [elasticbuf, scale]
          args:
            - --pod=$(POD)
            - --container=db
            - --min=512Mi
            - --max=8Gi
            - --delay=1min
            - host=127.0.0.1 port=5544 user=scale
          env:
            - name: POD
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: { name: server, key: scale-password }
          resources:
            requests: { cpu: 50m, memory: 64Mi }
            limits: { cpu: 50m, memory: 64Mi }
          volumeMounts:
            - { name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount }
      volumes:
        - name: podinfo
          downwardAPI:
            items:
              - path: memory_limit
                resourceFieldRef: { containerName: db, resource: limits.memory }
        - name: token
          projected:
            sources:
              - serviceAccountToken: { path: token }
              - configMap: { name: kube-root-ca.crt }
              - downwardAPI:
                  items:
                    - { path: namespace, fieldRef: { fieldPath: metadata.namespace } }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
