{{- define "longhornImage" -}}
{{- $image := index . 1 -}}
{{ (first .).Values.global.imageRegistry | default "docker.io" }}/{{ $image.repository }}:{{ $image.tag }}
{{- end }}

{{- define "longhornPlacement" -}}
{{- $global := (first .).Values.global -}}
{{- $own := index . 1 -}}
tolerations: {{ $own.tolerations | default $global.tolerations | toJson }}
      nodeSelector: {{ $own.nodeSelector | default $global.nodeSelector | toJson }}
{{- end }}
