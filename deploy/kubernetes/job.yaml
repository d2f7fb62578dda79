apiVersion: batch/v1
kind: Job
metadata:
  name: distimvh-build
spec:
  backoffLimit: 4 # A retry resumes from the finished shards.
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: build
          image: distimvh
          command:
            - distimvh
            - build
            - s3://my-bucket/base.zarr
            - s3://my-bucket/base.idx
            - --method=itq
            - --bits=128
            - --scheduler=tcp://distimvh-scheduler:8786
            - --json
          envFrom: [{secretRef: {name: distimvh-storage}}]
          resources:
            requests: {cpu: "2", memory: 2Gi}
