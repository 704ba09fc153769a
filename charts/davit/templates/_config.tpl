{{/* What the chart reads from davit's config. */}}

{{- define "davit.configText" -}}
{{- if kindIs "string" .Values.config }}{{ .Values.config }}{{ else }}{{ toYaml .Values.config }}{{ "\n" }}{{ end -}}
{{- end }}

{{/* The config as JSON, whether it was given as a map or as text. */}}
{{- define "davit.config" -}}
{{- if not .Values.config -}}
  {{- fail "config is empty: put davit's config file under it, or pass --set-file config=davit.yaml" -}}
{{- end -}}
{{- $config := include "davit.configText" . | fromYaml -}}
{{- with $config.Error }}{{ fail (printf "config is not a YAML map: %s" .) }}{{ end -}}
{{- if not (and (kindIs "map" $config.clouds) $config.clouds) -}}
  {{- fail "config.clouds must be a map with at least one cloud" -}}
{{- end -}}
{{- if not (kindIs "slice" $config.nodeGroups) }}{{ fail "config.nodeGroups must be a list of groups" }}{{ end -}}
{{- toJson $config -}}
{{- end }}

{{/* The node groups with `defaults` applied, as JSON: maps merge, and the rest is replaced. */}}
{{- define "davit.groups" -}}
{{- $config := include "davit.config" . | fromJson -}}
{{- $groups := list -}}
{{- if not (kindIs "map" ($config.defaults | default dict)) }}{{ fail "config.defaults must be a map" }}{{ end -}}
{{- range $index, $own := $config.nodeGroups -}}
  {{- if not (and (kindIs "map" $own) (hasKey $own "name")) -}}
    {{- fail (printf "config.nodeGroups[%d] needs a name" $index) -}}
  {{- end -}}
  {{- $group := mergeOverwrite (deepCopy ($config.defaults | default dict)) $own -}}
  {{- if and $own.machineType (not (hasKey $own "requirements")) }}{{ $group = omit $group "requirements" }}{{ end -}}
  {{- $userDataKeys := list "userData" "userDataFile" "userDataTemplate" "userDataTemplateFile" "talos" -}}
  {{- range $key := $userDataKeys -}}
    {{- if and (get $own $key) (not (hasKey $own "join")) }}{{ $group = omit $group "join" }}{{ end -}}
  {{- end -}}
  {{- $cloud := get $config.clouds (include "davit.text" ($group.cloud | default (keys $config.clouds | sortAlpha | first))) -}}
  {{- if not (and (kindIs "map" $cloud) (hasKey $cloud "cloudstack")) }}{{ $group = omit $group "cloudstack" }}{{ end -}}
  {{- $groups = append $groups $group -}}
{{- end -}}
{{- toJson $groups -}}
{{- end }}

{{/* Prints "true" or nothing, for a key that is on by default. davit accepts several words for false. */}}
{{- define "davit.isNotOff" -}}
{{- if not (has (toString . | lower) (list "false" "no" "off")) }}true{{ end -}}
{{- end }}

{{/* Prints "true" or nothing, for a key that is off by default. Like davit, it reads "false" in quotes as false. */}}
{{- define "davit.isOn" -}}
{{- if has (toString . | lower) (list "true" "yes" "on") }}true{{ end -}}
{{- end }}

{{/* Takes a taint as a map or as key=value:effect. */}}
{{- define "davit.taintKey" -}}
{{- if kindIs "map" . }}{{ include "davit.text" .key }}{{ else }}{{ regexFind "^[^=:]+" (include "davit.text" . | trim) }}{{ end -}}
{{- end }}

{{/* Prints "true" if davit may choose between members by the pending pods, for which it has to watch them. */}}
{{- define "davit.hasChoice" -}}
{{- $groups := include "davit.groups" . | fromJsonArray -}}
{{- $hasChoice := gt (len $groups) 1 -}}
{{- range $groups -}}
  {{- if eq (toString .strategy | lower) "cheapest" }}{{ $hasChoice = true }}{{ end -}}
{{- end -}}
{{- if $hasChoice }}true{{ end -}}
{{- end }}

{{/* Prints "true" if davit may replace machines. By default, it does so in any group when an operator asks. */}}
{{- define "davit.replaces" -}}
{{- $replaces := include "davit.isNotOff" ((include "davit.config" . | fromJson).kubernetes).controls -}}
{{- range include "davit.groups" . | fromJsonArray -}}
  {{- if or (kindIs "map" .replace) (kindIs "map" .requirements) }}{{ $replaces = true }}{{ end -}}
{{- end -}}
{{- if $replaces }}true{{ end -}}
{{- end }}
