# KEDA's objects for a Service Bus queue, in place of those in kubernetes.yaml.
# There, set the queue to servicebus://jobs and give the pods its credentials.
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: millrace
spec:
  podIdentity:
    provider: azure-workload # the KEDA operator's own identity, which needs Azure Service Bus Data Owner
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
    # For a subscription, give topicName and subscriptionName in place of queueName, and add a
    # trigger for its retry queue.
    - type: azure-servicebus
      authenticationRef: {name: millrace}
      metadata:
        namespace: mynamespace
        queueName: jobs
        messageCount: "32" # jobs for each replica: the worker's concurrency
