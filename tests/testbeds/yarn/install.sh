#!/bin/bash
# Install Java, Maven and ShellCheck if they are missing, and fetch Hadoop's jars into the work
# folder. Safe to run again.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR source=settings.sh
source "$(dirname "$(realpath "$0")")/settings.sh"

declare -A package_of=(
  [javac]=default-jdk-headless
  [mvn]=maven
  [shellcheck]=shellcheck
  [ip]=iproute2
)

require_root
missing=()
for tool in "${!package_of[@]}"; do
  command -v "$tool" >/dev/null || missing+=("${package_of[$tool]}")
done
((${#missing[@]} == 0)) || install_missing "${missing[@]}"

wanted=$(cat "$SCRIPT_DIR/pom.xml" "$SCRIPT_DIR/Daemons.java" | sha256sum)
if [[ -f $INSTALLED_FILE && $(<"$INSTALLED_FILE") == "$wanted" ]]; then
  log "already installed in $WORK_DIR"
  exit 0
fi

rm -rf -- "$INSTALLED_FILE" "$JAR_DIR"
MAVEN_OPTS="${MAVEN_OPTS:-} -XX:TieredStopAtLevel=1" mvn --quiet --batch-mode \
  --file "$SCRIPT_DIR/pom.xml" -DoutputDirectory="$JAR_DIR" \
  org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies
# skein's web server loads a filter of Hadoop's, and cannot use the shaded one that the daemons need.
mkdir "$JAR_DIR/masters"
mv "$JAR_DIR"/hadoop-yarn-server-web-proxy-*.jar "$JAR_DIR/masters"
# Hadoop 3.5's daemons need Java 17, and this says so if the machine's is older.
javac -J-XX:TieredStopAtLevel=1 --release 17 -proc:none -classpath "$JAR_DIR/*" -d "$WORK_DIR" \
  "$SCRIPT_DIR/Daemons.java"
echo "$wanted" >"$INSTALLED_FILE"
log "installed in $WORK_DIR"
