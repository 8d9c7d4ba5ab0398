# Autosize and its metrics under CloudNativePG. This has not been run: see docs/kubernetes.md.
apiVersion: postgresql.cnpg.io/v1
kind: Cluster
metadata: { name: db }
spec:
  instances: 2
  storage: { size: 20Gi }
  resources:
    requests: { memory: 8Gi }
    limits: { memory: 8Gi }
  postgresql:
    extensions:
      - { name: pg-elasticbuf, image: { reference: "registry.example/pg-elasticbuf:18" } }
    shared_preload_libraries: [pg_elasticbuf]
    parameters:
      shared_buffers: 2GB
      elasticbuf.max_shared_buffers: 8GB
      elasticbuf.autosize: "on"
  bootstrap:
    initdb:
      postInitSQL: [CREATE EXTENSION pg_elasticbuf]
  monitoring:
    customQueriesConfigMap: [{ name: elasticbuf, key: queries }]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: elasticbuf
  labels: { cnpg.io/reload: "" }
data:
  queries: |
    elasticbuf:
      target_databases: [postgres]
      query: >
        SELECT size, memory_limit, coalesce(wanted_limit, 0) AS wanted_limit,
               (state = 'short of memory')::int AS short_of_memory
        FROM public.pg_stat_autosize
      metrics:
        - size: { usage: GAUGE, description: The pool in bytes }
        - memory_limit: { usage: GAUGE, description: The memory limit in bytes }
        - wanted_limit: { usage: GAUGE, description: The limit that the load calls for }
        - short_of_memory: { usage: GAUGE, description: 1 while too little is free }
