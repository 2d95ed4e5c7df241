{{- $kinds := dict "installation" "Installation" "apiServer" "APIServer" "goldmane" "Goldmane" "whisker" "Whisker" "defaultFelixConfiguration" "FelixConfiguration" }}
{{- range $key, $kind := $kinds }}
{{- $given := get $.Values $key }}
{{- if $given.enabled }}
---
apiVersion: {{ ternary "crd.projectcalico.org" "operator.tigera.io" (eq $kind "FelixConfiguration") }}/v1
kind: {{ $kind }}
metadata: {name: default}
spec: {{ omit $given "enabled" | toJson }}
{{- end }}
{{- end }}
