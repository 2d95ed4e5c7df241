{{- $speaker := .Values.speaker }}
{{- $controlPlane := dict "key" "node-role.kubernetes.io/control-plane" "operator" "Exists" "effect" "NoSchedule" }}
{{- if and $speaker.nodeSelector (not $speaker.memberlist.enabled) }}
{{- fail "speaker.nodeSelector needs the memberlist" }}
{{- end }}
{{- if $speaker.enabled }}
{{- $selector := set (include "selector" . | fromJson) "app.kubernetes.io/component" "speaker" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "fullname" . }}-speaker
  namespace: {{ .Release.Namespace }}
  labels: {{ include "labels" . }}
spec:
  selector:
    matchLabels: {{ toJson $selector }}
  updateStrategy: {{ toJson $speaker.updateStrategy }}
  template:
    metadata:
      labels: {{ toJson $selector }}
    spec:
      hostNetwork: true
      nodeSelector: {{ toJson $speaker.nodeSelector }}
      tolerations: {{ concat (ternary (list $controlPlane) list $speaker.tolerateMaster) $speaker.tolerations | toJson }}
      containers:
        - name: speaker
          image: {{ $speaker.image.repository }}:{{ $speaker.image.tag | default .Chart.AppVersion }}
          args: [{{ if $speaker.ignoreExcludeLB }}--ignore-exclude-lb{{ end }}]
          securityContext:
            capabilities: {drop: [ALL], add: [NET_RAW]}
      {{- if $speaker.memberlist.enabled }}
      volumes:
        - name: memberlist
          secret: {secretName: {{ include "fullname" . }}-memberlist}
      {{- end }}
{{- end }}
{{- if .Values.frrk8s.enabled }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-frr-k8s
  namespace: {{ .Release.Namespace }}
  labels: &labels
    app.kubernetes.io/name: frr-k8s
    app.kubernetes.io/instance: {{ .Release.Name }}
    app.kubernetes.io/component: frr-k8s
spec:
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      hostNetwork: true
      tolerations: [{{ toJson $controlPlane }}]
      containers:
        - {name: controller, image: "quay.io/metallb/frr-k8s:v0.0.25"}
        - name: frr
          image: quay.io/frrouting/frr:10.4.3
          securityContext:
            capabilities: {add: [NET_ADMIN, NET_RAW, SYS_ADMIN, NET_BIND_SERVICE]}
{{- end }}
