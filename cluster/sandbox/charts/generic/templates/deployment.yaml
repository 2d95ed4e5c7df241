apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "fullname" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{ include "labels" . }}
spec:
  selector:
    matchLabels: {{ include "selector" . }}
  template:
    metadata:
      labels: {{ include "labels" . }}
      annotations: {checksum/values: {{ toJson .Values | sha256sum | quote }}}
    spec:
      tolerations: {{ .Values.tolerations | default list | toJson }}
      containers:
        - {name: main, image: "registry.k8s.io/pause:3.10"}
