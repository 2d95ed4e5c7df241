{{- $images := .Values.image.longhorn }}
{{- $manager := include "longhornImage" (list . $images.manager) }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: longhorn-manager
  namespace: {{ .Release.Namespace }}
  labels: {{ include "labels" . }}
spec:
  selector:
    matchLabels: {app: longhorn-manager}
  updateStrategy: {{ toJson .Values.longhornManager.updateStrategy }}
  template:
    metadata:
      labels: {app: longhorn-manager}
    spec:
      {{ include "longhornPlacement" (list . .Values.longhornManager) }}
      containers:
        - name: longhorn-manager
          image: {{ $manager }}
          command:
            - longhorn-manager
            - daemon
            - --engine-image
            - {{ include "longhornImage" (list . $images.engine) }}
            - --instance-manager-image
            - {{ include "longhornImage" (list . $images.instanceManager) }}
          securityContext: {privileged: true}
        - name: pre-pull-share-manager-image
          image: {{ include "longhornImage" (list . $images.shareManager) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: longhorn-driver-deployer
  namespace: {{ .Release.Namespace }}
  labels: {{ include "labels" . }}
spec:
  selector:
    matchLabels: {app: longhorn-driver-deployer}
  template:
    metadata:
      labels: {app: longhorn-driver-deployer}
    spec:
      {{ include "longhornPlacement" (list . .Values.longhornDriver) }}
      containers:
        - name: longhorn-driver-deployer
          image: {{ $manager }}
          command: [longhorn-manager, deploy-driver]
          env:
            {{- range $name, $image := .Values.image.csi }}
            - name: CSI_{{ snakecase $name | upper }}_IMAGE
              value: {{ include "longhornImage" (list $ $image) }}
            {{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: longhorn-ui
  namespace: {{ .Release.Namespace }}
  labels: {{ include "labels" . }}
spec:
  replicas: {{ .Values.longhornUI.replicas }}
  selector:
    matchLabels: {app: longhorn-ui}
  template:
    metadata:
      labels: {app: longhorn-ui}
    spec:
      {{ include "longhornPlacement" (list . .Values.longhornUI) }}
      containers:
        - name: longhorn-ui
          image: {{ include "longhornImage" (list . $images.ui) }}
