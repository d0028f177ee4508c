# eksctl create cluster --config-file include/kubernetes/eks/cluster.yaml
# Replace the region and example-bucket. The GPU pools are those of ../airflow-values.yaml.
apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata:
  name: tiltyard
  region: us-west-2
  version: "1.34"

addons:
  - name: eks-pod-identity-agent
  - name: vpc-cni
    useDefaultPodIdentityAssociations: true
    configurationValues: '{"enableNetworkPolicy": "true"}'
  - name: aws-ebs-csi-driver  # the chart keeps task logs on volumes
    useDefaultPodIdentityAssociations: true
    configurationValues: '{"defaultStorageClass": {"enabled": true}}'

managedNodeGroups:
  - name: airflow
    instanceType: m7i.4xlarge  # Airflow and the judges' services
    desiredCapacity: 2
    privateNetworking: true
    disablePodIMDS: true

  # eksctl refuses a key that overrides a merged one, so each pool is written out.
  - name: l4
    instanceType: g6.4xlarge  # one L4, 64 GiB
    amiFamily: AmazonLinux2023
    minSize: 0
    desiredCapacity: 0
    maxSize: 8
    privateNetworking: true
    disablePodIMDS: true
    labels: {tiltyard/pool: l4, k8s.amazonaws.com/accelerator: nvidia-l4}
    taints:
      - {key: nvidia.com/gpu, value: "true", effect: NoSchedule}
    # At gp3's default of 125 MiB/s, a large model would take most of an hour to start.
    volumeType: gp3
    volumeSize: 500
    volumeThroughput: 1000
    volumeIOPS: 4000
    # With no node to look at, the autoscaler learns a pool's labels, taints and disk from these tags.
    propagateASGTags: true
    tags:
      k8s.io/cluster-autoscaler/node-template/resources/ephemeral-storage: 400Gi

  - name: l40s
    instanceType: g6e.12xlarge  # four L40S, 384 GiB
    amiFamily: AmazonLinux2023
    minSize: 0
    desiredCapacity: 0
    maxSize: 2
    privateNetworking: true
    disablePodIMDS: true
    labels: {tiltyard/pool: l40s, k8s.amazonaws.com/accelerator: nvidia-l40s}
    taints:
      - {key: nvidia.com/gpu, value: "true", effect: NoSchedule}
    volumeType: gp3
    volumeSize: 1000
    volumeThroughput: 1000
    volumeIOPS: 4000
    propagateASGTags: true
    tags:
      k8s.io/cluster-autoscaler/node-template/resources/ephemeral-storage: 850Gi

# No role may create a bucket, or list or touch a key outside the prefix.
iam:
  podIdentityAssociations:
    - namespace: tiltyard
      serviceAccountName: tiltyard-server
      permissionPolicy: &read-only
        Version: "2012-10-17"
        Statement:
          - &list
            Effect: Allow
            Action: ["s3:ListBucket"]
            Resource: arn:aws:s3:::example-bucket
            Condition:
              StringLike: {"s3:prefix": tiltyard/*}
          - Effect: Allow
            Action: ["s3:GetObject"]
            Resource: arn:aws:s3:::example-bucket/tiltyard/*

    - namespace: tiltyard
      serviceAccountName: tiltyard-deployer
      permissionPolicy:
        Version: "2012-10-17"
        Statement:
          - *list
          - Effect: Allow
            Action: ["s3:GetObject", "s3:PutObject"]
            Resource: arn:aws:s3:::example-bucket/tiltyard/*/steps/*

    - namespace: tiltyard
      serviceAccountName: tiltyard-quantizer
      permissionPolicy: &read-write
        Version: "2012-10-17"
        Statement:
          - *list
          - Effect: Allow
            Action: ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
            Resource: arn:aws:s3:::example-bucket/tiltyard/*

    - {namespace: airflow, serviceAccountName: airflow-scheduler, permissionPolicy: *read-write}
    - {namespace: airflow, serviceAccountName: airflow-triggerer, permissionPolicy: *read-write}
    # Under the Celery and Kubernetes executors, the tasks run as this account.
    - {namespace: airflow, serviceAccountName: airflow-worker, permissionPolicy: *read-write}
    # The console's check reads a model that is submitted from S3.
    - {namespace: airflow, serviceAccountName: airflow-api-server, permissionPolicy: *read-only}

    - namespace: kube-system
      serviceAccountName: cluster-autoscaler
      wellKnownPolicies: {autoScaler: true}
