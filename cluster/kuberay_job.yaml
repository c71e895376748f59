# One sweep on a cluster of its own, which goes when the sweep ends. Build YOUR_IMAGE from cluster/Dockerfile, then:
#   kubectl apply -f cluster/kuberay_job.yaml
# It needs KubeRay 1.6 or later and, on GPU nodes, NVIDIA driver 580 or later.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: rayca
spec:
  entrypoint: rayca sweep /home/ray/rayca/tune_configs/tiger.yaml --address auto --out /mnt/shared/tiger
  shutdownAfterJobFinishes: true
  backoffLimit: 3 # a retry does only the runs that are missing
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token} # KubeRay makes the token, and gives it to every pod
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2}
    headGroupSpec:
      serviceType: ClusterIP # the dashboard has no address outside the cluster: use kubectl port-forward
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          restartPolicy: Never
          securityContext: &writer {fsGroup: 100} # the group of the image's user, who must write to the volume
          containers:
            - name: head
              image: &image YOUR_IMAGE
              resources: {limits: {cpu: "2", memory: 8Gi}}
              volumeMounts: &mounts
                - {name: shared, mountPath: /mnt/shared}
          volumes: &volumes
            - {name: shared, persistentVolumeClaim: {claimName: rayca-shared}}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 10
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            securityContext: *writer
            containers:
              - name: worker
                image: *image
                resources: {limits: {cpu: "16", memory: 24Gi}}
                volumeMounts: *mounts
            volumes: *volumes
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            securityContext: *writer
            containers:
              - name: worker
                image: *image
                resources: {limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "2"}}
                volumeMounts: *mounts
            volumes: *volumes
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: rayca-shared
spec:
  accessModes: [ReadWriteMany] # needs a storage class that many pods can mount, such as NFS
  resources: {requests: {storage: 20Gi}}
