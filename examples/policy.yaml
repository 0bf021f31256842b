# Spread out replicas that share a node.
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
  - name: spread
    pluginConfig:
      - name: RemoveDuplicates
    plugins:
      balance:
        enabled: [RemoveDuplicates]
