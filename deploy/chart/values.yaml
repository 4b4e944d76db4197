image: localhost/stillskip:latest # built from the Containerfile, and pushed to your registry
imagePullSecrets: []
serviceAccountName: "" # one that you make, such as with a role for an archive on S3
gpuRuntimeClassName: "" # for the roles with gpus, where NVIDIA's runtime is not the default. On k3s it is nvidia.
fleet: main
redis: redis://redis:6379 # without its password

# A Secret that you make, with the keys fleet-key and http-token. Every key is a file in /run/stillskip, for password_file.
secret: stillskip
redisPasswordKey: "" # its key for Redis's password, if there is one

# Settings for every process, as in the configuration file: { model: ..., engine: ... }
settings: {}
# More variables, as in a pod: HF_TOKEN, or the credentials of an archive on S3.
env: []

# A file for `stillskip apply`, which runs after each install and upgrade: --set-file cameras=cameras.toml
cameras: ""

# A volume for the models, so that a new pod need not download them. Default: an emptyDir.
modelsClaim: ""

archive:
  url: "" # such as s3://bucket/folder
  claim: "" # or else a volume that many pods can mount

daemon:
  replicas: 2
  capacity: 64 # cameras each. Leave room for those of one that fails.
  gpus: 0
  hostNetwork: false # WHIP and WHEP need UDP to reach the pod
  sharedMemory: 1Gi
  state: { size: 2Gi, storageClass: null } # the spool, and the last known cameras
  resources:
    requests: { cpu: "2", memory: 4Gi }
    limits: { memory: 8Gi }
  nodeSelector: {}
  tolerations: []

worker:
  replicas: 2
  gpus: 0
  sharedMemory: 256Mi
  resources:
    requests: { cpu: "1", memory: 2Gi }
    limits: { memory: 6Gi }
  nodeSelector: {}
  tolerations: []
  # It needs an adapter that serves each pod's greatest stillskip_watch_lag_seconds as a custom metric.
  autoscaling: { enabled: false, maxReplicas: 10, lagSeconds: 5 }

archiver: # only with an archive
  replicas: 1
  gpus: 0
  sharedMemory: 256Mi
  resources:
    requests: { cpu: 500m, memory: 2Gi }
    limits: { memory: 4Gi }
  nodeSelector: {}
  tolerations: []

console:
  replicas: 2
  gpus: 0
  sharedMemory: 16Mi
  resources:
    requests: { cpu: 100m, memory: 256Mi }
    limits: { memory: 1Gi }
  nodeSelector: {}
  tolerations: []
