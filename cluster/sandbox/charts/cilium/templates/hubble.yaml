{{- $relay := .Values.hubble.relay }}
{{- if and .Values.hubble.enabled $relay.enabled }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hubble-relay
  namespace: {{ .Release.Namespace }}
  labels: &labels
    k8s-app: hubble-relay
    app.kubernetes.io/name: hubble-relay
    app.kubernetes.io/part-of: cilium
spec:
  replicas: {{ $relay.replicas }}
  selector:
    matchLabels: {k8s-app: hubble-relay}
  template:
    metadata:
      labels: *labels
    spec:
      tolerations: {{ toJson $relay.tolerations }}
      containers:
        - name: hubble-relay
          image: {{ $relay.image.repository }}:v{{ .Chart.AppVersion }}
{{- end }}
