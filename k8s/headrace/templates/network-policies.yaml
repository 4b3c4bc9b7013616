{{- if .Values.networkPolicy.enabled }}
{{- $peers := dict }}
{{- range list "scheduler" "executor" "etcd" }}
{{- $_ := set $peers . (dict "podSelector" (dict "matchLabels" (include "headrace.selector" (list $ .) | fromYaml))) }}
{{- end }}
{{- $monitoring := .Values.networkPolicy.monitoring }}
{{- if eq .Values.autoscaling.mode "keda" }}
{{- $labels := dict "kubernetes.io/metadata.name" .Values.autoscaling.keda.namespace }}
{{- $monitoring = append $monitoring (dict "namespaceSelector" (dict "matchLabels" $labels)) }}
{{- end }}
{{- $clients := .Values.networkPolicy.clients }}
{{- $nodes := list $peers.scheduler $peers.executor }}

{{- /* For each component, who may reach each port. */}}
{{- $rules := dict "executor" (dict "7178" $nodes) }}
{{- $_ := set $rules "scheduler" (dict "7177" (concat $nodes $clients) "4040" (concat $clients $monitoring) "15002" $clients) }}
{{- if eq .Values.etcd.mode "bundled" }}
{{- $_ := set $rules "etcd" (dict "2379" (list $peers.scheduler) "2380" (list $peers.etcd)) }}
{{- end }}
{{- range $component, $ports := $rules }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "headrace.metadata" (list $ $component) | nindent 2 }}
spec:
  {{- get $peers $component | toYaml | nindent 2 }}
  policyTypes: [Ingress]
  ingress:
    {{- range $port, $from := $ports }}
    {{- /* A rule that named nobody would admit everybody. */}}
    {{- if $from }}
    - ports: [{port: {{ $port }}}]
      from: {{- toYaml $from | nindent 8 }}
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}
