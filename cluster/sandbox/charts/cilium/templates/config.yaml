apiVersion: v1
kind: ConfigMap
metadata:
  name: cilium-config
data:
  ipam: {{ quote .Values.ipam.mode }}
  routing-mode: {{ .Values.routingMode | default "tunnel" | quote }}
  kube-proxy-replacement: {{ quote .Values.kubeProxyReplacement }}
  cgroup-root: {{ quote .Values.cgroup.hostRoot }}
  enable-hubble: {{ quote .Values.hubble.enabled }}
  enable-l2-announcements: {{ quote .Values.l2announcements.enabled }}
  enable-bgp-control-plane: {{ quote .Values.bgpControlPlane.enabled }}
