using System;
using System.Collections.Generic;
using StandIn;

namespace UnityEngine
{
    public static partial class Debug
    {
        public static void LogWarning(object message) => World.Log("warning", message.ToString());

        public static void LogError(object message) => World.Log("error", message.ToString());

        public static void LogException(Exception exception, Object context = null) => World.Log("exception", exception.ToString());
    }

    public static partial class Application
    {
        public static event Action quitting;

        public static bool isEditor => false;

        public static void Quit() => World.Quitting = true;

        internal static void RaiseQuitting()
        {
            quitting?.Invoke();
            quitting = null;
        }
    }

    public static partial class Time
    {
        public static int frameCount => World.Frame;
        public static float timeScale => 1f;
    }

    public static partial class QualitySettings
    {
        public static int vSyncCount { get; set; }
    }

    public static partial class Random
    {
        public struct State
        {
            internal uint Bits;
        }

        public static State state { get; set; }

        public static void InitState(int seed) => state = new State { Bits = (uint)seed };

        public static int Range(int minInclusive, int maxExclusive)
        {
            state = new State { Bits = unchecked(state.Bits * 1664525 + 1013904223) };
            return (int)(minInclusive + ((long)maxExclusive - minInclusive) * (state.Bits / 4294967296.0));
        }
    }

    public enum RuntimeInitializeLoadType { BeforeSceneLoad = 1, SubsystemRegistration = 4 }

    public sealed class RuntimeInitializeOnLoadMethodAttribute : Attribute
    {
        public RuntimeInitializeOnLoadMethodAttribute(RuntimeInitializeLoadType loadType) => LoadType = loadType;

        internal RuntimeInitializeLoadType LoadType { get; }
    }

    [AttributeUsage(AttributeTargets.Class, AllowMultiple = true)]
    public sealed class RequireComponent : Attribute
    {
        public RequireComponent(Type type) => Type = type;

        internal Type Type { get; }
    }

    public sealed class SerializeField : Attribute { }

    public sealed class DisallowMultipleComponent : Attribute { }

    public sealed partial class AddComponentMenu : Attribute
    {
        public AddComponentMenu(string menuName) { }
    }

    public sealed class TooltipAttribute : Attribute
    {
        public TooltipAttribute(string tooltip) { }
    }

    public sealed class MinAttribute : Attribute
    {
        public MinAttribute(float min) { }
    }
}

namespace UnityEngine.Events
{
    public delegate void UnityAction<T>(T argument);

    public class UnityEvent<T>
    {
        readonly List<UnityAction<T>> m_Listeners = new List<UnityAction<T>>();

        public void AddListener(UnityAction<T> listener) => m_Listeners.Add(listener);

        public void Invoke(T argument) => m_Listeners.ForEach(listener => listener(argument));
    }
}
