{{- $controller := .Values.controller }}
{{- $selector := set (include "selector" . | fromJson) "app.kubernetes.io/component" "controller" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "fullname" . }}-controller
  namespace: {{ .Release.Namespace }}
  labels: {{ include "labels" . }}
spec:
  selector:
    matchLabels: {{ toJson $selector }}
  strategy: {{ toJson $controller.strategy }}
  template:
    metadata:
      labels: {{ toJson $selector }}
    spec:
      nodeSelector: {{ toJson $controller.nodeSelector }}
      tolerations: {{ toJson $controller.tolerations }}
      containers:
        - name: controller
          image: {{ $controller.image.repository }}:{{ $controller.image.tag | default .Chart.AppVersion }}
          args: [{{ with .Values.loadBalancerClass }}{{ print "--lb-class=" . | quote }}{{ end }}]
          env:
            - {name: METALLB_ML_SECRET_NAME, value: {{ include "fullname" . }}-memberlist}
---
apiVersion: v1
kind: Service
metadata:
  name: metallb-webhook-service
  namespace: {{ .Release.Namespace }}
spec:
  selector: {{ toJson $selector }}
  ports: [{port: 443, targetPort: 9443}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: metallb-webhook-configuration
webhooks:
  {{- range $kind := list "bgppeer" "ipaddresspool" "bgpadvertisement" "l2advertisement" }}
  {{- $version := ternary "v1beta2" "v1beta1" (eq $kind "bgppeer") }}
  - name: {{ $kind }}validationwebhook.metallb.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: {{ $.Values.crds.validationFailurePolicy }}
    clientConfig:
      service:
        name: metallb-webhook-service
        namespace: {{ $.Release.Namespace }}
        path: /validate-metallb-io-{{ $version }}-{{ $kind }}
    rules:
      - apiGroups: [metallb.io]
        apiVersions: [{{ $version }}]
        operations: [CREATE, UPDATE]
        resources: [{{ $kind }}s]
  {{- end }}
