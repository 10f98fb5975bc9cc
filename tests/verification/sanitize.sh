#!/usr/bin/env bash
# Run tests with Cython's bounds checks, AddressSanitizer and UBSan. Needs Linux and GCC.
# Usage: sanitize.sh PYTHON [pytest arguments]. The build stays apart, in build/sanitize.
set -euo pipefail
cd "$(dirname "$0")/../.."
python=$1
shift
[ $# -gt 0 ] || set -- -n auto tests/{kernels,lot,tasks,inference,responses,simulation,fitting,verification}

# Not recovering turns each report into a failure. BASELINE is the code that old processors run.
sanitizers="-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
BOUNDEDBAYES_CHECKED=1 CFLAGS="$sanitizers -fno-wrapv -DBOUNDEDBAYES_BASELINE" LDFLAGS="$sanitizers" \
    "$python" setup.py --quiet build --build-base build/sanitize --build-lib build/sanitize/lib

export PYTHONPATH="$PWD/build/sanitize/lib" PYTHONMALLOC=malloc
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1
# Python itself is not built with ASan, and C++ libraries that it loads later throw exceptions.
LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)"
export LD_PRELOAD
"$python" -c "import boundedbayes._kernels.common.random_streams as s; assert 'sanitize' in s.__file__, s.__file__"
exec "$python" -m pytest --capture=sys "$@"
