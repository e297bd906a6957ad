// What Unity 2017.2 and its Mono lack. Port.cs points the missing types and calls here.
using System;
using System.Collections.Generic;
using System.IO;
using UnityEngine;
using UnityEngine.Profiling;

/// <summary>Each method replaces the one that its name spells, and takes that one's instance first.</summary>
public static class Replacements
{
    sealed class QuitListener : MonoBehaviour
    {
        public Action Listener;

        void OnApplicationQuit() => Listener();
    }

    public static void Application_add_quitting(Action listener)
    {
        var holder = new GameObject(nameof(QuitListener));
        holder.AddComponent<QuitListener>().Listener = listener;
        UnityEngine.Object.DontDestroyOnLoad(holder);
    }

    public static void Application_Quit(int exitCode) => Application.Quit();

    /// <summary>The engine honours RequireComponent only for the scripts that it was built with.</summary>
    public static T GameObject_AddComponent<T>(GameObject owner) where T : Component => (T)AddWithRequired(owner, typeof(T));

    public static bool Component_TryGetComponent<T>(Component owner, out T component)
    {
        component = owner.GetComponent<T>();
        return component as Component != null;
    }

    public static CustomSampler CustomSampler_Create(string name, bool collectGpuData) => CustomSampler.Create(name);

    public static int Math_Clamp(int value, int min, int max) => Math.Max(min, Math.Min(value, max));

    public static float BitConverter_Int32BitsToSingle(int bits) => BitConverter.ToSingle(BitConverter.GetBytes(bits), 0);

    public static void KeyValuePair_Deconstruct<TKey, TValue>(ref KeyValuePair<TKey, TValue> pair, out TKey key, out TValue value)
    {
        key = pair.Key;
        value = pair.Value;
    }

    public static IEnumerable<T> Enumerable_Prepend<T>(IEnumerable<T> rest, T first)
    {
        var all = new List<T> { first };
        all.AddRange(rest);
        return all;
    }

    static Component AddWithRequired(GameObject owner, Type type)
    {
        foreach (RequireComponent required in type.GetCustomAttributes(typeof(RequireComponent), inherit: true))
        {
            if (owner.GetComponent(required.m_Type0) == null)
            {
                AddWithRequired(owner, required.m_Type0);
            }
        }
        return owner.AddComponent(type);
    }
}

namespace System
{
    /// <summary>A copy, which serves since nothing writes to the array while its span is read.</summary>
    public struct ReadOnlySpan<T>
    {
        readonly T[] m_Items;

        public ReadOnlySpan(T[] array, int start, int length)
        {
            if (start < 0 || length < 0 || length > array.Length - start)
            {
                throw new ArgumentOutOfRangeException();
            }
            m_Items = new T[length];
            Array.Copy(array, start, m_Items, 0, length);
        }

        public int Length => m_Items.Length;

        public ref readonly T this[int index] => ref m_Items[index];

        public static implicit operator ReadOnlySpan<T>(T[] array) => new ReadOnlySpan<T>(array, 0, array.Length);

        public T[] ToArray() => m_Items;
    }
}

namespace System.Buffers.Binary
{
    public static class BinaryPrimitives
    {
        public static ushort ReadUInt16LittleEndian(ReadOnlySpan<byte> bytes) => BitConverter.ToUInt16(bytes.ToArray(), 0);

        public static int ReadInt32LittleEndian(ReadOnlySpan<byte> bytes) => BitConverter.ToInt32(bytes.ToArray(), 0);

        public static long ReadInt64LittleEndian(ReadOnlySpan<byte> bytes) => BitConverter.ToInt64(bytes.ToArray(), 0);
    }
}

namespace System.Collections.Generic
{
    public static class CollectionExtensions
    {
        public static TValue GetValueOrDefault<TKey, TValue>(IReadOnlyDictionary<TKey, TValue> items, TKey key) =>
            items.ContainsKey(key) ? items[key] : default;
    }
}

// The rest lets ML-Agents load its analytics and its timers' file, which then hold nothing.

namespace UnityEngine.Analytics
{
    public interface IAnalytic
    {
        public interface IData { }
    }
}

namespace System.Runtime.Serialization
{
    public class XmlObjectSerializer
    {
        public virtual void WriteObject(Stream stream, object graph) { }
    }
}

namespace System.Runtime.Serialization.Json
{
    public class DataContractJsonSerializerSettings
    {
        public bool UseSimpleDictionaryFormat { get; set; }
    }

    public class DataContractJsonSerializer : XmlObjectSerializer
    {
        public DataContractJsonSerializer(Type type, DataContractJsonSerializerSettings settings) { }
    }
}
