apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [cluster.yaml, job.yaml]
images:
  - name: distimvh
    newName: registry.example.com/distimvh
    newTag: latest
labels:
  - pairs:
      app.kubernetes.io/part-of: distimvh
    includeTemplates: true
