# Values for Airflow's official Helm chart, 1.22, as release `airflow` in namespace `airflow`.
# Copy this file and replace what is marked. docs/kubernetes.md creates the Secrets that it names.
airflowVersion: "3.3.2"
defaultAirflowRepository: registry.example.com/tiltyard-airflow  # replace
defaultAirflowTag: "0.3.0"

# The heavy work is in pods of its own, so the tasks can run beside the scheduler.
executor: LocalExecutor
# Tiltyard starts no pod in Airflow's namespace. orchestrator-role.yaml grants what it needs in its own.
allowPodLaunching: false

scheduler:
  # Migrates the records, creates the pools and grants the gateway's rights before any DAG can run. It is safe to repeat.
  args: [bash, -c, tiltyard setup && exec airflow scheduler]
  startupProbe:
    failureThreshold: 30
  # An eviction would kill its tasks, such as a sweep's hours of battles.
  safeToEvict: false
  podAnnotations:
    karpenter.sh/do-not-disrupt: "true"
  # The tasks run here. Should the battle judge's service be away, each of four scoring slots loads that judge.
  resources:
    requests: {cpu: "6", memory: 20Gi}
    limits: {memory: 24Gi}

postgresql:
  enabled: false
data:
  metadataSecretName: airflow-keys
fernetKeySecretName: airflow-keys
apiSecretKeySecretName: airflow-keys
jwtSecretName: airflow-keys

# The chart would otherwise create the login admin/admin.
createUserJob:
  enabled: false
  defaultUser:
    enabled: false

# TILTYARD_DATABASE_URL and the Connections that may hold a secret.
extraEnvFrom: |
  - secretRef:
      name: tiltyard-env

env:
  - name: AIRFLOW_CONN_TILTYARD_KUBERNETES
    value: '{"conn_type": "kubernetes", "extra": {"in_cluster": true}}'
  - name: TILTYARD_PRESET
    value: cluster
  - name: TILTYARD_NAMESPACE
    value: tiltyard
  - name: TILTYARD_OPERATORS
    value: admin
  - name: TILTYARD_GATEWAY_DATABASE_ROLE
    value: tiltyard_gateway
  - name: TILTYARD_ARTIFACT_STORE
    value: s3://example-bucket/tiltyard  # replace
  - name: TILTYARD_QUANTIZER_IMAGE
    value: registry.example.com/tiltyard-quantizer:0.3.0  # replace
  - name: TILTYARD_SERVER_IMAGE
    value: registry.example.com/tiltyard-server:0.3.0  # replace
  - name: TILTYARD_GPU_POOLS  # replace, unless the cluster is that of eks/cluster.yaml
    value: |
      {
        "l4": {
          "gpu_model": "NVIDIA L4", "gpu_memory_gb": 22, "gpus": 8, "gpus_per_node": 1,
          "node_memory_gb": 56, "node_disk_gb": 400,
          "node_selector": {"tiltyard/pool": "l4"},
          "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]
        },
        "l40s": {
          "gpu_model": "NVIDIA L40S", "gpu_memory_gb": 44, "gpus": 8, "gpus_per_node": 4,
          "node_memory_gb": 360, "node_disk_gb": 850,
          "node_selector": {"tiltyard/pool": "l40s"},
          "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]
        }
      }
