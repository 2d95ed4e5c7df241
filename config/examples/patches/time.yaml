apiVersion: v1alpha1
kind: TimeSyncConfig
ntp:
  servers: [10.0.100.1]
