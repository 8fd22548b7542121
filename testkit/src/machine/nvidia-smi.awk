# Answers one nvidia-smi command line from a table of tab-separated facts.
$1 == "fail" { failure = $3; status = $2 }
$1 == "fail-apps" { apps_fail = 1 }
$1 == "field" { canonical[$2] = $3 }
$1 == "card" { cards++ }
$1 == "cell" { cell[cards, $2] = $3 }
$1 == "lost" { lost[cards] = 1 }
$1 == "mig" { migs[cards] = migs[cards] "\n" $2 }
$1 == "app" { apps++; card_of[apps] = cards; pid[apps] = $2; memory[apps] = $3; title[apps] = $4 }

function refuse(name) { printf "Field \"%s\" is not a valid field to query.\n\n", name; exit 2 }

function reachable(card) {
    if (only != "" && !index(tolower(only), tolower(substr(cell[card, "pci.bus_id"], 5)))) return 0
    if (!lost[card]) return 1
    printf "Unable to determine the device handle for GPU%s: %s: Unknown Error\n",
        cell[card, "index"], substr(cell[card, "pci.bus_id"], 5)
    return 0
}

function value(card, name, app) {
    if (app && name == "pid") return pid[app]
    if (app && name ~ /^used_/) return memory[app]
    if (app && name ~ /^(process_)?name$/) return title[app]
    if (name == "count") return cards
    if (name in canonical) name = canonical[name]
    return ((card, name) in cell) ? cell[card, name] : "[N/A]"
}

function row(card, app,    at, line) {
    for (at = 1; at <= asked; at++) line = line (at > 1 ? ", " : "") value(card, names[at], app)
    print line
}

END {
    words = split(ENVIRON["ARGUMENTS"], word, " ")
    for (at = 1; at < words; at++) if (word[at] == "-i") only = word[at + 1]
    split(word[1], parts, "=")
    mode = parts[1]
    asked = split(parts[2], names, ",")
    if (failure != "") { print failure; exit status }
    if (mode == "--help-query-gpu") { for (name in canonical) printf "\"%s\"\n\n", name; exit }
    if (mode == "--query-gpu") for (at = 1; at <= asked; at++) if (!(names[at] in canonical)) refuse(names[at])
    if (mode == "--query-compute-apps" && apps_fail) { print "Unknown Error"; exit 255 }
    if (mode !~ /^(-L|--query-(gpu|compute-apps|remapped-rows))$/) { print "Invalid combination of input arguments."; exit 2 }
    for (card = 1; card <= cards; card++) {
        if (!reachable(card)) continue
        reached++
        if (mode == "-L") printf "GPU %s: %s (UUID: %s)%s\n", cell[card, "index"], cell[card, "name"], cell[card, "uuid"], migs[card]
        else if (mode != "--query-compute-apps") row(card, 0)
        else for (app = 1; app <= apps; app++) if (card_of[app] == card) row(card, app)
    }
    if (!reached) { print "No devices were found"; exit 6 }
}
