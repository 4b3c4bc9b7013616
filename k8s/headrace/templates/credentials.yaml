{{- $name := include "headrace.name" . }}
{{- if .Values.serviceAccount.create }}
---
# Headrace never calls the Kubernetes API, so the account has no role. It is there for cloud credentials.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- $metadata := include "headrace.metadata" (list . "credentials") | fromYaml }}
  {{- set $metadata "name" (include "headrace.serviceAccount" .) | toYaml | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}

{{- if not .Values.token.existingSecret }}
{{- $old := lookup "v1" "Secret" .Release.Namespace (include "headrace.tokenSecret" .) }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "headrace.metadata" (list . "credentials" "token") | nindent 2 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 48 | b64enc) $old }}
{{- end }}

{{- if not .Values.tls.existingSecret }}
{{- $service := printf "%s-scheduler" $name }}
{{- $inNamespace := printf "%s.%s" $service .Release.Namespace }}
{{- $pods := printf "*.%s" (include "headrace.host" (list . "schedulers")) }}
{{- $hosts := list "headrace-node" "localhost" $service $inNamespace (printf "%s.svc" $inNamespace) (include "headrace.host" (list . "scheduler")) $pods }}
{{- $node := dict "hosts" (concat $hosts .Values.tls.extraHosts) "addresses" (concat (list "127.0.0.1" "::1") .Values.tls.extraAddresses) }}
{{- include "headrace.certificates" (dict "root" . "component" "credentials" "authority" "authority" "public" "ca" "certificates" (dict "node" $node)) }}
{{- end }}
