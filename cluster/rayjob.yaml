# One study on Kubernetes, with KubeRay 1.6 or later. GPU pods are started as the study asks for them.
# Put in your image and bucket. It needs a volume claim `scans`, and a secret `s3` that holds AWS_ACCESS_KEY_ID,
# AWS_SECRET_ACCESS_KEY and, for a server other than Amazon's, AWS_ENDPOINT_URL.
#
#   kubectl apply --filename cluster/rayjob.yaml
#   kubectl logs --follow job/hctnet
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: hctnet
spec:
  entrypoint: python jobs/cv.py /data/scans --out s3://BUCKET/study
  backoffLimit: 2  # a new cluster resumes the study
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 300
    headGroupSpec:
      serviceType: ClusterIP  # the dashboard stays inside the Kubernetes cluster
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: head
              image: &image REGISTRY/hctnet-ray:0.1.0  # from cluster/Dockerfile
              envFrom: &keys
                - secretRef: {name: s3}
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts:
                - {name: scans, mountPath: /data/scans, readOnly: true}
          volumes:
            - name: scans
              persistentVolumeClaim: {claimName: scans, readOnly: true}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 10
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: worker
                image: *image
                envFrom: *keys
                resources:
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
