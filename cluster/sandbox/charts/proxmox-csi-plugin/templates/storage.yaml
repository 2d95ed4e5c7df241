{{- $exists := eq .Release.Namespace "kube-system" }}
{{- if and (not $exists) .Values.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Release.Namespace }}
  labels: {pod-security.kubernetes.io/enforce: privileged}
{{- end }}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ .Values.provisionerName }}
spec: {attachRequired: true, podInfoOnMount: true, storageCapacity: true}
{{- range .Values.storageClass }}
{{- $parameters := deepCopy (.extraParameters | default dict) }}
{{- $_ := set $parameters "storage" (required "Proxmox Storage name must be provided." .storage) }}
{{- $_ = set $parameters "csi.storage.k8s.io/fstype" (.fstype | default "ext4") }}
{{- range $key, $value := pick . "cache" "ssd" }}
{{- if $value }}{{ $_ = set $parameters $key (toString $value) }}{{ end }}
{{- end }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ required "StorageClass name must be provided." .name }}
  labels: {{ .labels | default dict | toJson }}
  annotations: {{ .annotations | default dict | toJson }}
provisioner: {{ $.Values.provisionerName }}
parameters: {{ toJson $parameters }}
allowVolumeExpansion: true
reclaimPolicy: {{ .reclaimPolicy | default "Delete" }}
volumeBindingMode: {{ .volumeBindingMode | default "WaitForFirstConsumer" }}
{{- range $key, $value := pick . "mountOptions" "allowedTopologies" }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
