{{- $own := .Values.executor }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "headrace.metadata" (list . "executor") | nindent 2 }}
spec:
  {{- if eq .Values.autoscaling.mode "none" }}
  replicas: {{ $own.replicas }}
  {{- end }}
  # An old executor drains only once a new one has joined.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "headrace.selector" (list . "executor") | nindent 6 }}
  template:
    {{- include "headrace.pod" (list . "executor" $own) | nindent 4 }}
      terminationGracePeriodSeconds: {{ add $own.drainSeconds 15 }}
      containers:
        - name: executor
          {{- include "headrace.container" . | nindent 10 }}
          args:
            - executor
            - --master=headrace://{{ include "headrace.host" (list . "scheduler") }}:7177
            - --advertise=$(POD_IP)
            - --port=7178
            - --cores={{ include "headrace.executorCores" . }}
            - --memory={{ include "headrace.executorMebibytes" . }}m
            - --work-dir=/scratch
            - --drain-seconds={{ $own.drainSeconds }}
            {{- include "headrace.args" . | nindent 12 }}
            {{- range $own.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- include "headrace.env" . | nindent 12 }}
          ports:
            - {name: shuffle, containerPort: 7178}
            - {name: https, containerPort: 4040}
          resources: {{- toYaml $own.resources | nindent 12 }}
          volumeMounts: {{- include "headrace.volumeMounts" . | nindent 12 }}
      volumes:
        {{- include "headrace.volumes" . | nindent 8 }}
        - name: scratch
          {{- if $own.scratch.storageClassName }}
          ephemeral:
            volumeClaimTemplate:
              spec: {{- include "headrace.claim" $own.scratch | nindent 16 }}
          {{- else }}
          emptyDir: {sizeLimit: {{ $own.scratch.size }}}
          {{- end }}
---
{{ include "headrace.disruptionBudget" (list . "executor" $own.maxUnavailable) }}
