{{- $auto := .Values.hubble.tls.auto }}
{{- $wanted := and .Values.hubble.enabled .Values.hubble.tls.enabled $auto.enabled }}
{{- if and $wanted (eq $auto.method "helm") }}
{{- range $name := list "cilium-ca" "hubble-server-certs" }}
{{- /* An offline render finds nothing, so it makes new ones every time. */}}
{{- $data := (lookup "v1" "Secret" $.Release.Namespace $name).data }}
{{- if not $data }}
{{- $made := genCAWithKey $name (int $auto.certValidityDuration) (genPrivateKey "ecdsa") }}
{{- $stem := ternary "ca" "tls" (eq $name "cilium-ca") }}
{{- $data = dict (print $stem ".crt") (b64enc $made.Cert) (print $stem ".key") (b64enc $made.Key) }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
data: {{ toJson $data }}
{{- end }}
{{- else if and $wanted (eq $auto.method "cronJob") }}
{{- $certgen := .Values.certgen }}
{{- $container := dict "name" "certgen" "image" (print $certgen.image.repository ":" $certgen.image.tag) }}
{{- $pod := dict "restartPolicy" "OnFailure" "tolerations" $certgen.tolerations "containers" (list $container) }}
{{- $labels := dict "k8s-app" "hubble-generate-certs" }}
{{- $job := dict "template" (dict "metadata" (dict "labels" $labels) "spec" $pod) | toJson }}
apiVersion: batch/v1
kind: Job
metadata:
  name: hubble-generate-certs-{{ sha256sum $job | trunc 10 }}
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $labels }}
spec: {{ $job }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: hubble-generate-certs
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  schedule: {{ quote $auto.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate: {spec: {{ $job }}}
{{- end }}
