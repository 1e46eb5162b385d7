/* Lua as it comes, with its own allocator over realloc and free. */

#include <stdio.h>
#include <string.h>

#include "checks.h"
#include "lauxlib.h"
#include "lualib.h"

static void expect(lua_State *lua, const char *script, int status, const char *answer) {
    CHECK(luaL_loadstring(lua, script) == LUA_OK && lua_pcall(lua, 0, 1, 0) == status);
    printf("    %s\n", lua_tostring(lua, -1));
    CHECK(strcmp(lua_tostring(lua, -1), answer) == 0);
    lua_pop(lua, 1);
}

void check_lua(void *unused) {
    (void)unused;
    lua_State *lua = luaL_newstate();
    luaL_requiref(lua, LUA_GNAME, luaopen_base, 1);
    luaL_requiref(lua, LUA_STRLIBNAME, luaopen_string, 1);
    lua_pop(lua, 2);
    for (int round = 0; round < 3; round++) {
        expect(lua, "local all = {} for i = 1, 1e9 do all[i] = {tostring(i)} end", LUA_ERRMEM,
               "not enough memory");
        expect(lua, "local s = '' for i = 1, 2000 do s = s .. 'x' end return ('%.2f'):format(#s / 3)",
               LUA_OK, "666.67");
    }
    lua_close(lua);
    heapledger_row row;
    CHECK(heapledger_read_row(1, &row) && row.refusals >= 3 && row.failures == 0);
    CHECK(row.peak <= row.limit && row.peak > row.limit / 4 * 3);
}
