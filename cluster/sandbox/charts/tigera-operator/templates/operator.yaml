{{- $source := .Values.tigeraOperator }}
{{- $image := print (trimSuffix "/" $source.registry) "/" $source.image ":" $source.version | trimPrefix "/" }}
{{- $endpoint := .Values.kubernetesServiceEndpoint }}
{{- if $endpoint.host }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: kubernetes-services-endpoint
  namespace: {{ .Release.Namespace }}
data:
  KUBERNETES_SERVICE_HOST: {{ quote $endpoint.host }}
  KUBERNETES_SERVICE_PORT: {{ quote $endpoint.port }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tigera-operator
  namespace: {{ .Release.Namespace }}
  labels: &labels
    name: tigera-operator
    k8s-app: tigera-operator
spec:
  selector:
    matchLabels: {name: tigera-operator}
  template:
    metadata:
      labels: *labels
    spec:
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: tigera-operator
          image: {{ $image }}
          envFrom:
            - configMapRef: {name: kubernetes-services-endpoint, optional: true}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: tigera-operator-uninstall
  namespace: {{ .Release.Namespace }}
  annotations: {helm.sh/hook: pre-delete, helm.sh/hook-delete-policy: hook-succeeded}
spec:
  template:
    spec:
      restartPolicy: Never
      hostNetwork: true
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - {name: cleanup-job, image: {{ quote $image }}, args: [-pre-delete]}
