# KEDA's objects for a Storage queue, in place of those in kubernetes.yaml.
# There, set the queue to azqueue://jobs and give the pods its credentials.
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: millrace
spec:
  podIdentity:
    provider: azure-workload # the KEDA operator's own identity, which needs Storage Queue Data Reader
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: millrace
spec:
  scaleTargetRef: {name: millrace}
  minReplicaCount: 0
  maxReplicaCount: 10
  triggers:
    - type: azure-queue
      authenticationRef: {name: millrace}
      metadata:
        accountName: myaccount
        queueName: jobs
        queueLength: "32" # jobs for each replica: the worker's concurrency
        queueLengthStrategy: all # visibleonly would leave out the running jobs
