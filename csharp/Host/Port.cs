using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using Mono.Cecil;
using Mono.Cecil.Cil;

/// <summary>
/// Rewrites assemblies that were built for Unity 6 so that Unity 2017.2 loads them: Port MANAGED_FOLDER ASSEMBLY...
/// ML-Agents may keep calls that cannot be served, in features that no scene uses. Our own code may not.
/// </summary>
sealed class Port : IAssemblyResolver
{
    static readonly string[] k_Libraries = { "mscorlib", "System", "System.Core", "System.ValueTuple", "Compat" };

    readonly Dictionary<string, AssemblyDefinition> m_Loaded = new Dictionary<string, AssemblyDefinition>();
    readonly SortedSet<string> m_Unserved = new SortedSet<string>();
    readonly string m_Folder;

    Port(string folder) => m_Folder = folder;

    public AssemblyDefinition Resolve(AssemblyNameReference name) => Load(name.Name);

    public AssemblyDefinition Resolve(AssemblyNameReference name, ReaderParameters parameters) => Load(name.Name);

    public void Dispose() { }

    static int Main(string[] args)
    {
        var port = new Port(args[0]);
        Array.ForEach(args[1..], port.Rewrite);
        foreach (var call in port.m_Unserved)
        {
            Console.WriteLine($"Unity 2017.2 lacks {call}. Add it to Compat.cs.");
        }
        return port.m_Unserved.Count == 0 ? 0 : 1;
    }

    AssemblyDefinition Read(string path) =>
        AssemblyDefinition.ReadAssembly(path, new ReaderParameters { AssemblyResolver = this, InMemory = true });

    /// <summary>Null if the player has no such assembly, and then nothing in it resolves.</summary>
    AssemblyDefinition Load(string name)
    {
        if (!m_Loaded.ContainsKey(name))
        {
            var path = Path.Combine(m_Folder, name + ".dll");
            m_Loaded[name] = File.Exists(path) ? Read(path) : null;
        }
        return m_Loaded[name];
    }

    void Rewrite(string path)
    {
        var module = Read(path).MainModule;
        var isOurs = !module.Name.StartsWith("Unity.") && !module.Name.StartsWith("Google.");
        FindMissingTypes(module);
        DropUnknownMetadata(module);
        var bodies = module.GetTypes().SelectMany(type => type.Methods).Where(method => method.HasBody);
        foreach (var instruction in bodies.SelectMany(method => method.Body.Instructions))
        {
            if (instruction.Operand is MethodReference call && !call.DeclaringType.IsArray &&
                (call.Resolve() == null || (isOurs && call.Name == "AddComponent" && call.IsGenericInstance)))
            {
                if (ReplacementFor(call, module) is MethodReference replacement)
                {
                    (instruction.OpCode, instruction.Operand) = (OpCodes.Call, replacement);
                }
                else if (isOurs)
                {
                    m_Unserved.Add(call.FullName);
                }
            }
        }
        FixStringAdjustment(module);
        module.Write(path);
        m_Loaded.Remove(module.Assembly.Name.Name);
    }

    void FindMissingTypes(ModuleDefinition module)
    {
        foreach (var type in module.GetTypeReferences().Where(type => !type.IsNested && type.Resolve() == null).ToArray())
        {
            var home = k_Libraries.Select(Load).FirstOrDefault(library => library.MainModule.GetType(type.FullName) is { IsPublic: true });
            if (home == null)
            {
                continue;
            }
            if (module.AssemblyReferences.All(each => each.Name != home.Name.Name))
            {
                module.AssemblyReferences.Add(AssemblyNameReference.Parse(home.FullName));
            }
            type.Scope = module.AssemblyReferences.First(each => each.Name == home.Name.Name);
        }
    }

    /// <summary>Attributes and constants of types that are missing, which could be neither written nor loaded.</summary>
    static void DropUnknownMetadata(ModuleDefinition module)
    {
        var types = module.GetTypes().ToArray();
        var methods = types.SelectMany(type => type.Methods).ToArray();
        var owners = new ICustomAttributeProvider[] { module, module.Assembly }.Concat(types).Concat(methods)
            .Concat(types.SelectMany(type => type.Fields)).Concat(types.SelectMany(type => type.Properties));
        foreach (var owner in owners)
        {
            RemoveWhere(owner.CustomAttributes, attribute => attribute.Constructor.Resolve() == null);
        }
        foreach (var type in types)
        {
            RemoveWhere(type.Fields, field => field.HasConstant && field.FieldType.Resolve() == null);
        }
        foreach (var parameter in methods.SelectMany(method => method.Parameters))
        {
            if (parameter.HasConstant && parameter.ParameterType.Resolve() == null)
            {
                parameter.HasConstant = parameter.HasDefault = false;
            }
        }
    }

    MethodReference ReplacementFor(MethodReference call, ModuleDefinition module)
    {
        var name = $"{call.DeclaringType.Name.Split('`')[0]}_{call.Name}";
        var arguments = call.Parameters.Count + (call.HasThis ? 1 : 0);
        var found = Load("Compat").MainModule.GetType("Replacements").Methods
            .FirstOrDefault(method => method.Name == name && method.Parameters.Count == arguments);
        if (found == null || !found.HasGenericParameters)
        {
            return found == null ? null : module.ImportReference(found);
        }
        var generic = new GenericInstanceMethod(module.ImportReference(found));
        foreach (var type in (call as IGenericInstance ?? (IGenericInstance)call.DeclaringType).GenericArguments)
        {
            generic.GenericArguments.Add(type);
        }
        return generic;
    }

    /// <summary>This Mono's compiler aborts on one helper of protobuf's Span, whose answer is always 4.</summary>
    static void FixStringAdjustment(ModuleDefinition module)
    {
        var helper = module.GetType("System.MemoryExtensions")?.Methods.Single(method => method.Name == "MeasureStringAdjustment");
        if (helper != null)
        {
            helper.Body = new MethodBody(helper);
            Array.ForEach(new[] { OpCodes.Ldc_I4_4, OpCodes.Conv_I, OpCodes.Ret }, helper.Body.GetILProcessor().Emit);
        }
    }

    static void RemoveWhere<T>(ICollection<T> items, Func<T, bool> unwanted) =>
        items.Where(unwanted).ToList().ForEach(item => items.Remove(item));
}
