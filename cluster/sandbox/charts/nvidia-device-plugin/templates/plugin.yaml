{{- if and (eq .Release.Namespace "default") (not .Values.allowDefaultNamespace) }}
{{- fail "the default namespace needs allowDefaultNamespace=true" }}
{{- end }}
{{- /* The second one runs only on nodes that share their GPUs, so it usually has no pods. */}}
{{- range $shares := list false true }}
{{- with $ }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "fullname" . }}{{ ternary "-mps-control-daemon" "" $shares }}
  namespace: {{ .Release.Namespace }}
  labels: {{ include "labels" . }}
spec:
  selector:
    matchLabels: {{ include "selector" . }}
  updateStrategy: {{ toJson .Values.updateStrategy }}
  template:
    metadata:
      labels: {{ include "selector" . }}
    spec:
      priorityClassName: {{ .Values.priorityClassName }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ . }}
      {{- end }}
      {{- $capable := ternary (dict "nvidia.com/mps.capable" "true") dict $shares }}
      nodeSelector: {{ merge $capable .Values.nodeSelector | toJson }}
      affinity: {{ toJson .Values.affinity }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: {{ ternary "mps-control-daemon" "nvidia-device-plugin" $shares }}-ctr
          image: {{ .Values.image.repository }}:{{ .Values.image.tag | default (print "v" .Chart.AppVersion) }}
      volumes:
        - name: kubelet-device-plugins-dir
          hostPath: {path: /var/lib/kubelet/device-plugins}
{{- end }}
{{- end }}
