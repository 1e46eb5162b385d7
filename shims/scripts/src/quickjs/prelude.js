// Keeps scripts away from the parts of QuickJS that crash if they are refused memory.
{
  const { defineProperty } = Object, { apply, construct } = Reflect;

  // These are loaded from bytecode at their first use.
  Array.fromAsync, Iterator.zip, Iterator.zipKeyed;

  // QuickJS's own `bind` frees a half-built function through a null pointer.
  Function.prototype.bind = {
    bind(receiver, ...first) {
      const target = this;
      if (typeof target !== "function") throw new TypeError("not a function");
      function bound(...rest) {
        const all = first.length ? [...first, ...rest] : rest;
        if (!new.target) return apply(target, receiver, all);
        return construct(target, all, new.target === bound ? target : new.target);
      }
      bound.prototype = target.prototype;
      defineProperty(bound, "length", { value: Math.max(target.length - first.length, 0) || 0 });
      return defineProperty(bound, "name", { value: `bound ${target.name}` });
    },
  }.bind;

  // QuickJS's own `allSettled` forgets an object, and the runtime could then never be freed.
  Promise.allSettled = {
    allSettled(items) {
      const fulfilled = (value) => ({ status: "fulfilled", value });
      const rejected = (reason) => ({ status: "rejected", reason });
      function* settled(kind) {
        for (const item of items) yield kind.resolve(item).then(fulfilled, rejected);
      }
      return this.all(settled(this));
    },
  }.allSettled;
}
