# PostgreSQL with pg_elasticbuf, in a pod whose memory follows its load. See docs/kubernetes.md.
#
# It needs a Secret named postgresql with the keys password and scale-password, and an image that
# has sh, PostgreSQL's programs and elasticbuf on its PATH, the extension, and a user with uid 999.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: postgresql
# Only the sidecar gets a token, so that a database superuser cannot read it.
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: postgresql-scale
rules:
  - { apiGroups: [""], resources: [pods], resourceNames: [postgresql-0], verbs: [get] }
  - { apiGroups: [""], resources: [pods/resize], resourceNames: [postgresql-0], verbs: [patch] }
  - { apiGroups: [""], resources: [events], verbs: [create] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: postgresql-scale
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: postgresql-scale }
subjects:
  - { kind: ServiceAccount, name: postgresql }
---
apiVersion: v1
kind: Service
metadata:
  name: postgresql
spec:
  clusterIP: None
  # A pod is not ready while its sidecar is down, and that must not cut clients off.
  publishNotReadyAddresses: true
  selector: { app: postgresql }
  ports:
    - { name: sql, port: 5432 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: postgresql
spec:
  serviceName: postgresql
  selector:
    matchLabels: { app: postgresql }
  template:
    metadata:
      labels: { app: postgresql }
    spec:
      serviceAccountName: postgresql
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
          command:
            - sh
            - -ec
            - |
              if [ ! -d "$PGDATA" ]; then
                rm -rf "$PGDATA.new"
                printf '%s\n' "$PASSWORD" | initdb -D "$PGDATA.new" -U postgres -E UTF8 \
                  --auth-local=trust --auth-host=scram-sha-256 --pwfile=/dev/fd/0
                echo 'host all all all scram-sha-256' >>"$PGDATA.new/pg_hba.conf"
                mv "$PGDATA.new" "$PGDATA"
              fi
              exec postgres "$@"
            - postgres
          args:
            - --listen_addresses=*
            - --unix_socket_directories=/tmp
            - --shared_preload_libraries=pg_elasticbuf
            - --elasticbuf.max_shared_buffers=8GB
            - --elasticbuf.autosize=on
            - --elasticbuf.autosize_shrink_delay=5min
            - --elasticbuf.memory_limit_file=/etc/podinfo/memory_limit
          env:
            - { name: PGDATA, value: /data/db }
            - { name: PGHOST, value: /tmp }
            - { name: PGPORT, value: "5432" }
            - name: PASSWORD
              valueFrom:
                secretKeyRef: { name: postgresql, key: password }
          ports:
            - { name: sql, containerPort: 5432 }
          resources:
            requests: { cpu: "2", memory: 2Gi }
            limits: { cpu: "2", memory: 2Gi }
          resizePolicy:
            - { resourceName: memory, restartPolicy: NotRequired }
          # Recovery may take an hour.
          startupProbe:
            exec: { command: [pg_isready, -U, postgres] }
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 360
          readinessProbe:
            tcpSocket: { port: sql }
          livenessProbe:
            tcpSocket: { port: sql }
            failureThreshold: 6
          lifecycle:
            # A fast shutdown. On SIGTERM alone, PostgreSQL would wait for every session to end.
            preStop:
              exec: { command: [sh, -c, kill -INT 1] }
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
            - host=127.0.0.1 port=5432 user=scale
          env:
            - name: POD
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: { name: postgresql, key: scale-password }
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
