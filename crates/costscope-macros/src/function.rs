//! Making one function a cost centre.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::visit_mut::{self, VisitMut};
use syn::{
    Attribute, Error, Expr, FnArg, Ident, ItemFn, Meta, Pat, ReturnType, Stmt, Type, parse_quote,
};

pub fn is_named(attribute: &Attribute, name: &str) -> bool {
    attribute.path().segments.last().is_some_and(|segment| segment.ident == name)
}

pub fn last_attribute() -> Attribute {
    let last = Ident::new(crate::LAST, Span::call_site());
    parse_quote!(#[::costscope::cost_centre(#last)])
}

/// Annotates a function once its other attributes have run. Macros such as `tokio::main` and
/// `tracing::instrument` must see an `async fn` as it was written.
pub fn annotate_last(function: &mut ItemFn) -> syn::Result<()> {
    if function.attrs.is_empty() {
        return annotate(function);
    }
    function.attrs.retain(|attribute| !is_named(attribute, "cost_centre"));
    function.attrs.push(last_attribute());
    Ok(())
}

pub fn annotate(function: &mut ItemFn) -> syn::Result<()> {
    if let Some(word) = function.sig.constness {
        let message = "a `const fn` cannot be a cost centre; annotate its caller, or drop `const`";
        return Err(Error::new(word.span, message));
    }
    let future = annotation(function, "future");
    if function.sig.asyncness.is_some() {
        annotate_async(function, &future);
        return Ok(());
    }
    let scope = Ident::new("_costscope_scope", Span::mixed_site());
    let opening = match wrap_returned_futures(&mut function.block.stmts, &scope) {
        true => quote!(::costscope::__private::Making::new(#future)),
        false => {
            let annotation = annotation(function, "function");
            quote!(::costscope::Scope::__enter(#annotation))
        }
    };
    let (arguments, body) = (move_arguments_in(function), &function.block.stmts);
    // The arguments, and the temporaries of the last expression, are to be dropped inside the scope.
    // But a closure learns its signature from `-> impl Fn` only as the function's own last expression.
    let body = match function.sig.output.to_token_stream().to_string().contains("impl ") {
        true => quote!(#(#body)*),
        false => quote!(match () { () => { #(#body)* } }),
    };
    function.block.stmts = parse_quote!(let #scope = #opening; #(#arguments)* #body);
    Ok(())
}

/// The symbol that the function is given in place of a mangled one.
fn own_symbol(function: &ItemFn) -> Option<String> {
    function.attrs.iter().find_map(|attribute| {
        let inner = attribute.parse_args().ok().filter(|_| is_named(attribute, "unsafe"));
        match inner.as_ref().unwrap_or(&attribute.meta) {
            Meta::Path(path) if path.is_ident("no_mangle") => Some(function.sig.ident.to_string()),
            Meta::NameValue(it) if it.path.is_ident("export_name") => {
                let name = syn::parse2::<syn::LitStr>(it.value.to_token_stream()).ok()?;
                name.parse::<Ident>().ok().map(|name| name.to_string())
            }
            _ => None,
        }
    })
}

/// An expression for the function's annotation, with a marker function inside. The recorder finds
/// the function by its marker's name, and leaves it unpatched.
fn annotation(function: &ItemFn, kind: &str) -> TokenStream {
    let marker = match own_symbol(function) {
        Some(symbol) => format_ident!("__costscope_symbol_{symbol}"),
        None => format_ident!("__costscope_{kind}"),
    };
    let position = quote_spanned!(function.sig.ident.span()=> ::core::file!(), ::core::line!());
    quote!(::costscope::__site!(fn #marker, #position))
}

/// Wraps each `async` block that the statements can end with, bare or as `async_trait` leaves it.
fn wrap_returned_futures(statements: &mut [Stmt], scope: &Ident) -> bool {
    let Some(Stmt::Expr(last, None)) = statements.last_mut() else { return false };
    wrap_futures(last, scope)
}

fn wrap_futures(value: &mut Expr, scope: &Ident) -> bool {
    let is_box_pin = |function: &Expr| {
        let Expr::Path(function) = function else { return false };
        let names = function.path.segments.iter().rev().map(|segment| &segment.ident);
        names.take(2).eq(["pin", "Box"].iter())
    };
    let wrap = |value: &mut Expr| wrap_futures(value, scope);
    match value {
        Expr::Async(_) => {
            *value = parse_quote!(#scope.wrap(#value));
            true
        }
        Expr::Call(call) if is_box_pin(&call.func) => call.args.first_mut().is_some_and(wrap),
        Expr::Block(inner) => wrap_returned_futures(&mut inner.block.stmts, scope),
        Expr::If(it) => {
            wrap_returned_futures(&mut it.then_branch.stmts, scope)
                | it.else_branch.as_mut().is_some_and(|(_, other)| wrap(other))
        }
        Expr::Match(it) => it.arms.iter_mut().fold(false, |any, arm| any | wrap(&mut arm.body)),
        _ => false,
    }
}

struct EraseImpl;

impl VisitMut for EraseImpl {
    fn visit_type_mut(&mut self, found: &mut Type) {
        match found {
            Type::ImplTrait(_) => *found = parse_quote!(_),
            _ => visit_mut::visit_type_mut(self, found),
        }
    }
}

/// Rewrites an `async fn` as a function that returns a future. Its body first runs wherever it is
/// polled, and so could not otherwise know the stack of its caller.
fn annotate_async(function: &mut ItemFn, annotation: &TokenStream) {
    let output = match &function.sig.output {
        ReturnType::Default => parse_quote!(()),
        ReturnType::Type(_, output) => (**output).clone(),
    };
    let (body, value) = (function.block.clone(), Ident::new("value", Span::mixed_site()));
    // Stable Rust cannot write `Future<Output = !>`.
    if output.to_token_stream().to_string() == "!" {
        *function.block = parse_quote!({
            ::costscope::Stack::__entering(#annotation).future(async #body).await
        });
        return;
    }
    let (arguments, mut erased) = (move_arguments_in(function), output.clone());
    EraseImpl.visit_type_mut(&mut erased);
    let statements = &body.stmts;
    function.sig.asyncness = None;
    // `must_use` would now be about the future, which has it anyway.
    function.attrs.retain(|attribute| !is_named(attribute, "must_use"));
    function.sig.output = parse_quote!(-> impl ::core::future::Future<Output = #output>);
    // The first `return` gives the block its type, which `?` and coercions need.
    function.block.stmts = parse_quote! {
        ::costscope::Stack::__entering(#annotation).future(async move {
            if let ::core::option::Option::Some(#value) = ::core::option::Option::None::<#erased> {
                return #value;
            }
            #(#arguments)*
            #(#statements)*
        })
    };
}

/// Statements by which the body owns every argument, and drops each when the function would.
fn move_arguments_in(function: &mut ItemFn) -> Vec<TokenStream> {
    let moved = |(index, argument): (usize, &mut FnArg)| match argument {
        FnArg::Receiver(receiver) => {
            let own = receiver.self_token;
            quote!(let _ = &#own;)
        }
        FnArg::Typed(argument) => {
            let (pattern, attributes) = (argument.pat.clone(), argument.attrs.clone());
            argument.attrs.retain(|attribute| is_named(attribute, "cfg"));
            let own_name = match &*pattern {
                Pat::Ident(it) if it.by_ref.is_none() && it.subpat.is_none() => Some(&it.ident),
                _ => None,
            };
            let hidden = Ident::new(&format!("argument_{index}"), Span::mixed_site());
            let (name, conditions) = (own_name.unwrap_or(&hidden), &argument.attrs);
            let whole = own_name.is_none().then(|| quote!(#(#conditions)* let mut #name = #name;));
            *argument.pat = parse_quote!(#name);
            quote!(#whole #(#attributes)* let #pattern = #name;)
        }
    };
    function.sig.inputs.iter_mut().enumerate().map(moved).collect()
}
