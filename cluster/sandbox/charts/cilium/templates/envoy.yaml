{{- $envoy := .Values.envoy }}
{{- if ne (toString $envoy.enabled) "false" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cilium-envoy
  namespace: {{ .Release.Namespace }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cilium-envoy
  namespace: {{ .Release.Namespace }}
  labels: &labels
    k8s-app: cilium-envoy
    name: cilium-envoy
    app.kubernetes.io/name: cilium-envoy
    app.kubernetes.io/part-of: cilium
spec:
  selector:
    matchLabels: {k8s-app: cilium-envoy}
  updateStrategy: {{ toJson $envoy.updateStrategy }}
  template:
    metadata:
      labels: *labels
      {{- if $envoy.rollOutPods }}
      annotations:
        cilium.io/cilium-envoy-configmap-checksum: {{ toJson $envoy | sha256sum | quote }}
      {{- end }}
    spec:
      hostNetwork: true
      serviceAccountName: cilium-envoy
      priorityClassName: system-node-critical
      nodeSelector: {{ toJson $envoy.nodeSelector }}
      tolerations: {{ toJson $envoy.tolerations }}
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector: {matchLabels: {k8s-app: cilium}}
      containers:
        - name: cilium-envoy
          image: {{ $envoy.image.repository }}:v{{ .Chart.AppVersion }}
          securityContext:
            capabilities: {drop: [ALL], add: [NET_ADMIN, SYS_ADMIN]}
{{- end }}
