{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{- $metadata := include "headrace.metadata" (list . "scheduler") | fromYaml }}
metadata: {{- merge $metadata (dict "labels" .Values.podMonitor.labels) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "headrace.selector" (list . "scheduler") | nindent 6 }}
  podMetricsEndpoints:
    - port: https
      scheme: https
      tlsConfig:
        serverName: headrace-node
        ca:
          secret: {name: {{ include "headrace.nodeSecret" . | quote }}, key: ca.crt}
{{- end }}
