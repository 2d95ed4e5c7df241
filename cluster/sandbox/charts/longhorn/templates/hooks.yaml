{{- $hooks := dict "post-upgrade" "post-upgrade" "uninstall" "pre-delete" }}
{{- if .Values.preUpgradeChecker.jobEnabled }}
{{- $_ := set $hooks "pre-upgrade" "pre-upgrade" }}
{{- end }}
{{- range $command, $hook := $hooks }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: longhorn-{{ $command }}
  namespace: {{ $.Release.Namespace }}
  annotations:
    helm.sh/hook: {{ $hook }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  activeDeadlineSeconds: 900
  backoffLimit: 0
  template:
    spec:
      restartPolicy: {{ ternary "Never" "OnFailure" (eq $command "uninstall") }}
      {{ include "longhornPlacement" (list $ $.Values.longhornManager) }}
      containers:
        - name: longhorn-{{ $command }}
          image: {{ include "longhornImage" (list $ $.Values.image.longhorn.manager) }}
          command: [longhorn-manager, {{ $command }}]
          securityContext: {privileged: {{ eq $command "pre-upgrade" }}}
{{- end }}
