// The bundler's settings: the contract's interfaces are imports of the component, and no packages.

export default { external: [/^trimtab:/] };
