apiVersion: v1
kind: Service
metadata:
  name: distimvh-scheduler
spec:
  selector: {app: distimvh-scheduler}
  ports: [{port: 8786}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: distimvh-scheduler
spec:
  selector:
    matchLabels: {app: distimvh-scheduler}
  template:
    metadata:
      labels: {app: distimvh-scheduler}
    spec:
      containers:
        - name: scheduler
          image: distimvh
          command: [dask, scheduler, --port, "8786", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
          resources:
            requests: {cpu: 500m, memory: 1Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: distimvh-worker
spec:
  replicas: 4
  selector:
    matchLabels: {app: distimvh-worker}
  template:
    metadata:
      labels: {app: distimvh-worker}
    spec:
      containers:
        - name: worker
          image: distimvh
          command: [dask, worker, "tcp://distimvh-scheduler:8786", --nthreads, "2", --memory-limit, 2GiB, --no-dashboard]
          envFrom: [{secretRef: {name: distimvh-storage}}]
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 2Gi}
---
# Anyone who can reach Dask can run code on it, so only these pods may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: distimvh
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: distimvh}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: distimvh}
