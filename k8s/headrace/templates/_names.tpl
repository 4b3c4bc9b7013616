{{/* Short enough that a StatefulSet's revision label still fits in 63 characters. */}}
{{- define "headrace.name" -}}
{{- $name := contains "headrace" .Release.Name | ternary .Release.Name (printf "%s-headrace" .Release.Name) -}}
{{- if gt (len $name) 40 -}}
{{- $name = printf "%s-%s" (trunc 33 $name | trimSuffix "-") (sha256sum $name | trunc 6) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{/* Takes the root context and a component. */}}
{{- define "headrace.selector" -}}
app.kubernetes.io/name: headrace
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{/* Takes the root context, a component, and the end of the object's name. */}}
{{- define "headrace.metadata" -}}
{{- $root := first . -}}
name: {{ include "headrace.name" $root }}-{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "headrace.selector" (list $root (index . 1)) | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end -}}

{{/* A Service's full DNS name. Takes the root context and the end of its name. */}}
{{- define "headrace.host" -}}
{{- $root := first . -}}
{{ include "headrace.name" $root }}-{{ last . }}.{{ $root.Release.Namespace }}.svc.{{ $root.Values.clusterDomain }}
{{- end -}}

{{- define "headrace.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (.Values.serviceAccount.create | ternary (include "headrace.name" .) "default") -}}
{{- end -}}

{{- define "headrace.tokenSecret" -}}
{{- .Values.token.existingSecret | default (printf "%s-token" (include "headrace.name" .)) -}}
{{- end -}}

{{- define "headrace.nodeSecret" -}}
{{- .Values.tls.existingSecret | default (printf "%s-node" (include "headrace.name" .)) -}}
{{- end -}}

{{/* The URL of each bundled member on a port, as a JSON list. Takes the root context and the port. */}}
{{- define "headrace.etcdUrls" -}}
{{- $root := first . -}}
{{- $urls := list -}}
{{- range until (int $root.Values.etcd.bundled.replicas) -}}
{{- $host := printf "%s-etcd-%d.%s" (include "headrace.name" $root) . (include "headrace.host" (list $root "etcd")) -}}
{{- $urls = append $urls (printf "https://%s:%d" $host (last $)) -}}
{{- end -}}
{{- toJson $urls -}}
{{- end -}}
