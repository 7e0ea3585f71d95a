# shellcheck shell=bash
# Completion for rdmactl and rdmad. It reads their --help, and so knows what the installed ones do.

# _rdmad_names SECTION HELP prints the first column of the sections whose title matches.
_rdmad_names() {
  awk -v section="$1" '/^[^ ]/ { wanted = $0 ~ section }
    wanted && /^  [^ ]/ { gsub(/,/, "\n", $1); print $1 }' <<<"$2"
}

# _rdmad_value_type FLAG HELP prints, say, DIR; or nothing if FLAG takes no value.
_rdmad_value_type() {
  awk -v flag="$1" '/^  -[^ ]* [^ ]/ && index("," $1 ",", "," flag ",") { print $2 }' <<<"$2"
}

_rdmad_complete() {
  local command=("$1") typed=$2 flag='' type='' help word
  help=$("${command[@]}" --help 2>/dev/null) || return
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    if [[ -n $type ]]; then
      [[ $word == = ]] || type=''
    elif [[ $word == -* ]]; then
      flag=$word
      type=$(_rdmad_value_type "$flag" "$help")
    elif _rdmad_names '^Subcommands:' "$help" | grep -qxF -- "$word"; then
      command+=("$word")
      help=$("${command[@]}" --help)
    fi
  done

  local choices=()
  if [[ $type == DIR ]]; then
    choices=(-d)
  elif [[ $type == FILE || (-n $type && $flag =~ ^--(file|from|out)$) ]]; then
    choices=(-f)
  elif [[ -n $type ]]; then
    COMPREPLY=()
    return
  elif [[ $typed == -* ]]; then
    choices=(-W "$(_rdmad_names '[Oo]ptions:' "$help")")
  elif [[ $help == *$'\nSubcommands:'* ]]; then
    choices=(-W "$(_rdmad_names '^Subcommands:' "$help")")
  elif [[ $help == *$'\nUsage:'*DIR*$'\nPositionals:'* ]]; then
    choices=(-d)
  fi
  mapfile -t COMPREPLY < <(compgen "${choices[@]}" -- "$typed")
  [[ ${choices[0]-} != -[df] ]] || compopt -o filenames 2>/dev/null
  return 0
}

complete -F _rdmad_complete rdmactl rdmad
