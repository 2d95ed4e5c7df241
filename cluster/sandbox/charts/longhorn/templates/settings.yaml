{{- $settings := dict }}
{{- range $key, $value := .Values.defaultSettings }}
{{- if not (kindIs "invalid" $value) }}
{{- $_ := set $settings (kebabcase $key) (toString $value) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: longhorn-default-setting
  namespace: {{ .Release.Namespace }}
data:
  default-setting.yaml: {{ toYaml $settings | toJson }}
{{- with .Values.persistence }}
{{- if .createStorageClass }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: longhorn-storageclass
  namespace: {{ $.Release.Namespace }}
data:
  storageclass.yaml: |
    apiVersion: storage.k8s.io/v1
    kind: StorageClass
    metadata:
      name: longhorn
      annotations: {storageclass.kubernetes.io/is-default-class: {{ quote .defaultClass }}}
    provisioner: driver.longhorn.io
    allowVolumeExpansion: true
    reclaimPolicy: {{ .reclaimPolicy }}
    volumeBindingMode: {{ .volumeBindingMode }}
    parameters:
      numberOfReplicas: {{ quote .defaultClassReplicaCount }}
      fsType: {{ quote .defaultFsType }}
{{- end }}
{{- end }}
